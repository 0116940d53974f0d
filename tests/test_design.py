"""The shape of the code, and the private parts of libraries that it leans on."""

import importlib
import inspect
import pkgutil
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import lightning
import torch
import transformers as hf
from lightning.fabric.plugins.precision import amp
from lightning.pytorch.loops import training_epoch_loop

from tests.support import ROOT
from tests.surface import PACKAGES


def test_no_class_has_more_than_two_of_ours_above_it():
    for package in map(importlib.import_module, PACKAGES):
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            for _, cls in inspect.getmembers(importlib.import_module(found.name), inspect.isclass):
                assert sum(each.__module__.startswith(PACKAGES) for each in cls.__mro__[1:]) <= 2, cls


def test_whatever_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for name, listed in project["optional-dependencies"].items() if name != "dev" for each in listed]
    declared = {re.match(r"[\w-]+", each)[0].lower() for each in (*project["dependencies"], *extras)}
    sources = "".join(path.read_text() for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
    imported = {
        "".join(each) for each in re.findall(r"^ *(?:from (\w+)[\w.]* import |import (\w+))", sources, re.MULTILINE)
    }
    owners = packages_distributions()
    for name in imported - {*PACKAGES, *sys.stdlib_module_names}:
        assert declared & {each.lower().replace("_", "-") for each in owners.get(name, [name])}, name


def test_lightnings_private_parts_are_where_they_were():
    """Setting one that has moved would raise nothing. Those that are read fail by themselves, in every run."""
    loop = lightning.Trainer(accelerator="cpu", logger=False).fit_loop.epoch_loop
    assert {"_restarting", "_batches_that_stepped"} <= vars(loop).keys()
    assert "self._broadcast_sigterm_tensor()" in inspect.getsource(training_epoch_loop)
    assert "_step_supports_amp_scaling" in inspect.getsource(amp)
    assert torch.optim.AdamW([torch.zeros(1)], fused=True)._step_supports_amp_scaling


def test_the_private_parts_of_transformers_are_where_they_were(models):
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(models["t5"])
    assert "_from_model_config" in vars(model.generation_config)
    assert model.encoder.config._attn_implementation == "sdpa"
    (getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable)()
    assert "_gradient_checkpointing_func" in vars(model.encoder.block[0])
    assert "lm_head.weight" in model.all_tied_weights_keys
