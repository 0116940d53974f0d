"""The command line before it is parsed: finding configs, and reporting mistakes in one line."""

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


@dataclass
class Arguments:
    """A command line whose configs are local files.

    Attributes:
        args: For the parser. Configs come first, so that no config can undo a flag.
        name: The first config's name, for the default run folder.
        run_dir: The run folder that one of the configs stands for.
        configs: The config files.
        flags: The names of the options that are given as flags, such as `data.header`.
        for_new_files: The names of the data options that are given without a training source beside them.
    """

    args: list[str] = field(default_factory=list)
    name: str = "run"
    run_dir: str | None = None
    configs: list[Path] = field(default_factory=list)
    flags: set[str] = field(default_factory=set)
    for_new_files: set[str] = field(default_factory=set)

    def note_data_options(self, names: set[str]) -> None:
        """Take the data options of one config, or of the flags. Beside a training source they describe that."""
        if "train" not in names:
            self.for_new_files |= names


def _local_config(given: str) -> Path:
    path = Path(given).expanduser()
    bundled = bundled_configs()
    short = given.removeprefix("configs/")
    for candidate in (path, path / CONFIG, bundled / short, bundled / f"{short}.yaml"):
        if candidate.is_file():
            return candidate
    names = sorted(str(each.relative_to(bundled).with_suffix("")) for each in bundled.rglob("*.yaml"))
    names = [name for name in names if not name.startswith("sweeps/")]  # Those are for wandb.
    raise UsageError(f"--config {given}: no such file. The bundled configs are: {', '.join(names)}.")


def _fetched_config(url: str, copy: Path) -> Path:
    try:
        with fsspec.open(url, "rb") as file:
            copy.write_bytes(file.read())
    except Exception as error:  # Each file system raises its own client's errors.
        raise UsageError(f"--config {without_secrets(url)} cannot be read ({type(error).__name__}).") from None
    return copy


def _data_options(config: dict[str, Any]) -> set[str]:
    section = config.get("data")
    options = section.get("init_args", section) if isinstance(section, dict) else None
    return set(options) if isinstance(options, dict) else set()


def _read_yaml(path: Path, given: str) -> dict[str, Any]:
    """Read a config. The parser's own message would not say which of the configs is broken."""
    try:
        content = yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, OSError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise UsageError(
            f"{without_secrets(given)}{where} cannot be read as YAML: {getattr(error, 'problem', error)}."
        ) from None
    if not isinstance(content, dict):
        raise UsageError(f"{without_secrets(given)} is no config: it holds no settings.")
    return content


def _as_text(flags: list[str]) -> Iterator[str]:
    """The parser would read a flag such as `ask: {question}` as YAML. Inside a config it leaves a text alone."""
    remaining = iter(flags)
    for flag in remaining:
        option, equals, value = flag.partition("=")
        name = _TEXT_OPTION.fullmatch(option)
        if not name or (given := value if equals else next(remaining, None)) is None:
            yield flag
        elif re.search(r"[{\[:]", given) and given[0] not in "'\"":
            yield f"--data={json.dumps({'init_args': {name[1]: given}}, ensure_ascii=False)}"
        else:
            yield f"{option}={given}"


@contextmanager
def resolved(args: list[str]) -> Iterator[Arguments]:
    """Find each `--config`: a file, a run folder, a URL or a bundled name."""
    result = Arguments()
    configs: list[str] = []
    flags: list[str] = []
    remaining = iter(args)
    with tempfile.TemporaryDirectory() as downloads:
        for arg in remaining:
            option, equals, given = arg.partition("=")
            if option not in ("--config", "-c"):
                flags.append(arg)
                continue
            if not (given := given if equals else next(remaining, "")):
                raise UsageError(f"--config needs a file, or a bundled name: {', '.join(task_names())}.")
            remote = is_url(given)
            path = _fetched_config(given, Path(downloads) / f"{len(configs)}.yaml") if remote else _local_config(given)
            result.note_data_options(_data_options(_read_yaml(path, given)))
            result.configs.append(path)
            if not configs:
                result.name = Path(given).stem
            if given.endswith(f"/{CONFIG}") if remote else path.name == CONFIG and is_run_folder(path.parent):
                result.run_dir = given.removesuffix(f"/{CONFIG}") if remote else str(path.parent)
            configs += ["--config", str(path)]
        # The one switch that may stand without a value.
        for index, (flag, following) in enumerate(zip(flags, [*flags[1:], "--"], strict=False)):
            if flag == "--tensorboard" and following.startswith("--"):
                flags[index] = "--tensorboard=true"
        names = (flag.partition("=")[0].removeprefix("--") for flag in flags if flag.startswith("--"))
        result.flags = {name.replace("init_args.", "").removesuffix("+") for name in names}
        result.note_data_options({name.removeprefix("data.") for name in result.flags if name.startswith("data.")})
        result.args = [*configs, *_as_text(flags)]
        yield result
