"""Makes the paths in a config absolute, so that a run's `config.yaml` means the same from any working directory."""

import os
from typing import Any

from jsonargparse import Namespace

from datamodules.sources.locate import bundled_configs, is_local
from lit_runner.runs.parts import options_of_parts
from lit_runner.runs.settings import is_source


def _absolute(source: str) -> str:
    if not is_local(source):
        return source
    return os.path.abspath(os.path.expanduser(source))


def _absolute_model_path(given: str) -> str:
    """Return the absolute path of a local model. A name on the hub stays as it is."""
    if os.path.exists(os.path.expanduser(given)):
        return _absolute(given)
    # A recipe may name a bundled architecture by its path in a checkout, and be run outside one.
    bundled = bundled_configs().parent / given
    if given.startswith("configs/") and bundled.is_file():
        return str(bundled)
    return given


def _make_data_paths_absolute(options: Namespace | dict[str, Any]) -> None:
    for name, given in list(options.items()):
        is_path = name == "cache_dir" or is_source(f"data.{name}")
        if not is_path or not given:
            continue
        if isinstance(given, list):
            options[name] = [_absolute(str(source)) for source in given]
        else:
            options[name] = _absolute(str(given))


def with_absolute_paths(config: Namespace) -> Namespace:
    """Make the paths of a config's data and base model absolute, in place, and return the config."""
    data_options = config.data.get("init_args", {})
    for options in (data_options, *options_of_parts(data_options.get("parts"))):
        _make_data_paths_absolute(options)
    for key in ("model.init_args.pretrained", "model.init_args.tokenizer"):
        if config.get(key):
            config[key] = _absolute_model_path(config[key])
    return config
