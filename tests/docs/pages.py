"""Reading the pages of the manual, and running the commands in them."""

import json
import re
import shlex
from pathlib import Path

import lit_runner
from lit_runner.deploy.server import Limits, build_app
from tests.support import ROOT, post, run, serving

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
TINY_MODELS = {
    "google-t5/t5-small": "t5",
    "google-bert/bert-base-uncased": "bert",
    "sentence-transformers/all-MiniLM-L6-v2": "bert+mean",
}


def all_blocks(page):
    """The language and the text of each block of code."""
    return re.findall(r"^ *```(\w+)\n(.*?)```", Path(ROOT, "docs", page).read_text(), re.DOTALL | re.MULTILINE)


def with_tiny_models(code, models):
    return re.sub("|".join(TINY_MODELS), lambda name: models[TINY_MODELS[name[0]]], code)


def blocks(language, models, page):
    return [with_tiny_models(code, models) for its_language, code in all_blocks(page) if its_language == language]


def commands(block):
    """The words of each command in a block for the shell."""
    lines = re.split(r"\n(?=\S)", block.replace("\\\n", " "))
    return [words for line in lines if (words := shlex.split(line, comments=True))]


class Reader:
    """Follows a page from top to bottom, in this process.

    `additions` has, by the beginning of a command, the options that make it tiny. `replacements` has other names for
    the models in Python code.
    """

    def __init__(self, models, additions, replacements=None):
        self.models = models
        self.additions = additions
        self.replacements = replacements or {}
        self.names = {}
        self.served = None
        self.responses = []

    def follow(self, page):
        self._download(Path(ROOT, "docs", page))
        for language, code in all_blocks(page):
            if language == "python":
                for name, replacement in self.replacements.items():
                    code = code.replace(name, replacement)
                exec(with_tiny_models(code, self.models), self.names)
            elif language == "bash":
                for words in commands(code):
                    self._type(words)

    def _download(self, page):
        for target in re.findall(r"\]\(([./]+/examples/.*?)\)", page.read_text()):
            Path(Path(target).name).write_bytes((page.parent / target).read_bytes())

    def _type(self, words):
        if words[0] == "curl":
            path = words[1].removeprefix("localhost:8080")
            with serving(build_app(self.served.predictor, Limits())) as port:
                self.responses.append(post(port, json.loads(words[words.index("-d") + 1]), path))
            return
        assert words[0] == "lit-text"
        if words[1] == "serve":
            self.served = lit_runner.load(words[2])
            return
        line = " ".join(words[1:])
        added = [option for start, options in self.additions.items() if line.startswith(start) for option in options]
        run(*words[1:], *added)
