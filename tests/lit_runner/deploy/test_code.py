"""A model folder's code stands alone."""

import ast
import json
import sys
from pathlib import Path

import pytest

from lit_models import BertClassifier, ModelError
from lit_models.handlers.classes import ClassHandler
from lit_runner.deploy.code import users_files, write_code
from lit_runner.deploy.export import fill_plain
from tests.support import finish, spawn

SERVE = """
import json, runpy, sys
sys.modules.update(dict.fromkeys(["lightning", "lazy_loader", "lit_runner", "callbacks"]))
served = runpy.run_path("model/code/inference.py")
response = served["predict_fn"](served["input_fn"]('{"inputs": "a river"}', None), served["model_fn"]("model"))
print(json.dumps([response, sys.modules["lit_models"].__file__]))
"""


def test_it_imports_only_transformers_and_what_comes_with_it():
    write_code(Path(), ClassHandler, ["transformers"])
    imported = set()
    for path in Path("code").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported.add((getattr(node, "module", None) or node.names[0].name).partition(".")[0])
    copied = {"lit_models", "datamodules"}
    assert imported - sys.stdlib_module_names - copied == {"numpy", "regex", "tokenizers", "torch", "transformers"}


def test_it_answers_from_its_own_copy_of_the_handlers(models):
    Path("model").mkdir()
    fill_plain(BertClassifier(models["bert"], label_names=["a", "b"]), "card", Path("model"))
    (response,), origin = json.loads(finish(spawn("-c", SERVE)).splitlines()[-1])
    assert response["label"] in ("a", "b")
    assert Path(origin).resolve().is_relative_to(Path("model/code").resolve())


def test_a_handler_in_the_script_itself_is_refused():
    handler = type("Mine", (ClassHandler,), {"__module__": "__main__"})
    with pytest.raises(ModelError, match="Put it in a Python file of its own"):
        users_files(handler)
