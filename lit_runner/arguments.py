"""The command line before it is parsed: its configs are found and checked, and its flags are noted."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fsspec
import yaml

from datamodules.sources.locate import bundled_configs
from datamodules.sources.remote import is_url, without_secrets
from lit_runner.bundled import task_names
from lit_runner.errors import UsageError
from lit_runner.runs.folder import CONFIG, is_run_folder

_TEXT_OPTION = re.compile(r"--data\.(?:init_args\.)?(prefix|input_template)")
_PART_OPTION = re.compile(r"--data\.(?:init_args\.)?parts\.(?P<part>\w+)\.(?:init_args\.)?(?P<option>.+)")
_YAML_SYNTAX = re.compile(r"[{\[:]")


@dataclass
class Arguments:
    """A command line whose configs are local files.

    Attributes:
        args: The arguments for the parser. Configs come first, so that no config can undo a flag.
        name: The first config's name, for the default run folder.
        run_dir: The run folder that one of the configs stands for.
        configs: The config files.
        plain: If one of them is a bundled task config, the content of its twin in `configs/plain/`.
        flags: The names of the options that are given as flags, such as `data.header`.
        for_new_files: The names of the data options that are given without a training source beside them.
        part_options: The values of flags such as `--data.parts.text.objective`, by the part and the option. They are
            not among `args`, since the parser would put one in the place of its whole part.
    """

    args: list[str] = field(default_factory=list)
    name: str = "run"
    run_dir: str | None = None
    configs: list[Path] = field(default_factory=list)
    plain: dict[str, Any] = field(default_factory=dict)
    flags: set[str] = field(default_factory=set)
    for_new_files: set[str] = field(default_factory=set)
    part_options: dict[tuple[str, str], Any] = field(default_factory=dict)

    def add_config(self, config: str, downloads: Path) -> None:
        """Add the value of one `--config`. A config behind a URL is copied into `downloads`."""
        if not config:
            raise UsageError(f"--config needs a file, or a bundled name: {', '.join(task_names())}.")
        if is_url(config):
            path = _download_config(config, downloads / f"{len(self.configs)}.yaml")
            if config.endswith(f"/{CONFIG}"):
                self.run_dir = config.removesuffix(f"/{CONFIG}")
        else:
            path = _find_local_config(config)
            if path.name == CONFIG and is_run_folder(path.parent):
                self.run_dir = str(path.parent)
            if path.parent.resolve() == bundled_configs().resolve() and path.stem in task_names():
                self.plain = _read_yaml(path.parent / "plain" / path.name, shown_name=config)
        content = _read_yaml(path, shown_name=without_secrets(config))
        self._add_data_options(_data_options(content))
        if not self.configs:
            self.name = Path(config).stem
        self.configs.append(path)
        self.args += ["--config", str(path)]

    def add_flags(self, args: list[str]) -> None:
        """Add all the arguments that are not configs."""
        self.flags = {_option_name(arg) for arg in args if arg.startswith("--")}
        self._add_data_options({name.removeprefix("data.") for name in self.flags if name.startswith("data.")})
        self.args += _protect_texts(_fill_in_tensorboard(self._take_part_options(args)))

    def _take_part_options(self, args: list[str]) -> list[str]:
        """Note the flags that set one option of a part, and return the other arguments."""
        other_args = []
        remaining = iter(args)
        for arg in remaining:
            flag, equals, attached_value = arg.partition("=")
            match = _PART_OPTION.fullmatch(flag)
            if match is None:
                other_args.append(arg)
                continue
            text = attached_value if equals else next(remaining, None)
            if text is None:
                raise UsageError(f"{flag} needs a value.")
            is_text_option = _TEXT_OPTION.fullmatch(f"--data.{match['option']}")
            self.part_options[match["part"], match["option"]] = text if is_text_option else _flag_value(flag, text)
        return other_args

    def _add_data_options(self, names: set[str]) -> None:
        """Note the data options of one config, or of the flags. Beside a training source, they describe that source."""
        if "train" not in names:
            self.for_new_files |= names


def _find_local_config(config: str) -> Path:
    """Return the file that a path, a run folder or a bundled name stands for."""
    path = Path(config).expanduser()
    bundled = bundled_configs()
    bundled_name = config.removeprefix("configs/")
    for candidate in (path, path / CONFIG, bundled / bundled_name, bundled / f"{bundled_name}.yaml"):
        if candidate.is_file():
            return candidate
    names = sorted(str(file.relative_to(bundled).with_suffix("")) for file in bundled.rglob("*.yaml"))
    names = [name for name in names if not name.startswith("sweeps/")]  # Those are for wandb.
    raise UsageError(f"--config {config}: no such file. The bundled configs are: {', '.join(names)}.")


def _download_config(url: str, destination: Path) -> Path:
    try:
        with fsspec.open(url, "rb") as file:
            destination.write_bytes(file.read())
    except Exception as error:  # Each file system raises its own client's errors.
        raise UsageError(f"--config {without_secrets(url)} cannot be read ({type(error).__name__}).") from None
    return destination


def _read_yaml(path: Path, shown_name: str) -> dict[str, Any]:
    """Read a config. The parser's own message would not say which of the configs is broken."""
    try:
        content = yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, OSError) as error:
        position = getattr(error, "problem_mark", None)
        line = f", line {position.line + 1}" if position else ""
        problem = getattr(error, "problem", error)
        raise UsageError(f"{shown_name}{line} cannot be read as YAML: {problem}.") from None
    if not isinstance(content, dict):
        raise UsageError(f"{shown_name} is no config: it holds no settings.")
    return content


def _flag_value(flag: str, text: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        raise UsageError(f"{flag} cannot be {text}: that is no YAML. Put a text in quotes.") from None


def _data_options(config: dict[str, Any]) -> set[str]:
    """Return the names of the data options that a config sets."""
    section = config.get("data")
    if not isinstance(section, dict):
        return set()
    options = section.get("init_args", section)
    return set(options) if isinstance(options, dict) else set()


def _option_name(flag: str) -> str:
    """Return a flag's option in its short form: `--data.init_args.train+=a.csv` gives `data.train`."""
    name = flag.partition("=")[0].removeprefix("--")
    return name.replace("init_args.", "").removesuffix("+")


def _fill_in_tensorboard(args: list[str]) -> list[str]:
    """Give a bare `--tensorboard` its value. It is the one switch that may stand without one."""
    filled = []
    for index, arg in enumerate(args):
        has_value = index + 1 < len(args) and not args[index + 1].startswith("--")
        if arg == "--tensorboard" and not has_value:
            filled.append("--tensorboard=true")
        else:
            filled.append(arg)
    return filled


def _protect_texts(args: list[str]) -> Iterator[str]:
    """Pass a prefix or a template so that the parser keeps it as text.

    The parser would read a flag's value such as `ask: {question}` as YAML. Inside a config it leaves a text alone,
    so such a value is wrapped in a small config.
    """
    remaining = iter(args)
    for arg in remaining:
        flag, equals, attached_value = arg.partition("=")
        text_option = _TEXT_OPTION.fullmatch(flag)
        if text_option is None:
            yield arg
            continue
        text = attached_value if equals else next(remaining, None)
        if text is None:
            yield arg  # The parser reports the missing value.
        elif _YAML_SYNTAX.search(text) and not text.startswith(("'", '"')):
            section = {"init_args": {text_option[1]: text}}
            yield f"--data={json.dumps(section, ensure_ascii=False)}"
        else:
            yield f"{flag}={text}"


@contextmanager
def resolved(args: list[str]) -> Iterator[Arguments]:
    """Find each `--config`: a file, a run folder, a URL or a bundled name. Downloads last until the context ends."""
    arguments = Arguments()
    other_args = []
    remaining = iter(args)
    with tempfile.TemporaryDirectory() as downloads:
        for arg in remaining:
            flag, equals, attached_value = arg.partition("=")
            if flag in ("--config", "-c"):
                config = attached_value if equals else next(remaining, "")
                arguments.add_config(config, Path(downloads))
            else:
                other_args.append(arg)
        arguments.add_flags(other_args)
        yield arguments
