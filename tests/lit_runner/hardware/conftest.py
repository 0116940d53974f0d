import os
import sys
import types
from importlib.machinery import ModuleSpec

import pytest


@pytest.fixture
def own_environment(monkeypatch):
    """Lets a test set environment variables that no later test sees."""
    monkeypatch.setattr(os, "environ", dict(os.environ))


@pytest.fixture
def install(monkeypatch):
    """A function that makes an empty package importable under a name."""

    def install_package(name):
        module = types.ModuleType(name)
        module.__spec__ = ModuleSpec(name, None)
        monkeypatch.setitem(sys.modules, name, module)

    return install_package
