"""`run.py` as the entry point of a SageMaker training job."""

import json
import logging
import os
import shutil
import tarfile
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from lit_runner import console
from lit_runner.errors import UsageError, exit_status, is_out_of_memory, out_of_memory_message

log = logging.getLogger(__name__)

_OPTION_OF_CHANNEL = {
    "train": "data.train", "training": "data.train", "val": "data.val", "validation": "data.val",
    "test": "data.test", "testing": "data.test", "model": "model.pretrained",
}  # fmt: skip
_SAGEMAKERS_OWN_CHANNELS = ("code", "sm_drivers")
_OUTPUTS = ("config.yaml", "metrics.jsonl", "test_predictions.jsonl", "report.html")


def is_job(args: list[str]) -> bool:
    """SageMaker passes the hyperparameters as flags, and no command."""
    return "SM_HPS" in os.environ and (not args or (args[0].startswith("-") and args[0] not in ("-h", "--help")))


def _checkpoint_folder() -> Path:
    """No variable names it. It lies beside the model's folder, unless the job has moved it."""
    base = Path(os.environ["SM_MODEL_DIR"]).parent
    moved = base / "input" / "config" / "checkpointconfig.json"
    folder = Path((moved.exists() and json.loads(moved.read_text()).get("LocalPath")) or base / "checkpoints")
    if not folder.exists():
        log.warning("This job has no checkpoint S3 URI, so a restart would begin anew.")
    return folder


def _model_in(channel: Path) -> str:
    """A model folder, or an earlier job's archive, which is unpacked to the same place at each start."""
    archive, unpacked = channel / "model.tar.gz", channel / "model"
    if not archive.is_file():
        return str(channel)
    if not unpacked.exists():
        partial = tempfile.mkdtemp(dir=channel)
        with tarfile.open(archive) as files:
            files.extractall(partial, filter="data")
        with suppress(OSError):  # Another process of this host was quicker.
            os.rename(partial, unpacked)
    return str(unpacked)


def _with_channels(options: dict[str, Any]) -> dict[str, Any]:
    taken: dict[str, str] = {}
    unused = []
    for name in json.loads(os.environ.get("SM_CHANNELS", "[]")):
        folder, option = Path(os.environ[f"SM_CHANNEL_{name.upper()}"]), _OPTION_OF_CHANNEL.get(name.lower())
        if option is None:
            if name not in _SAGEMAKERS_OWN_CHANNELS and str(folder) not in json.dumps(options):
                unused.append(name)
                log.warning("The channel %s is not used. The known ones are %s.", name, ", ".join(_OPTION_OF_CHANNEL))
        elif taken.setdefault(option, name) != name:
            raise UsageError(f"The channels {taken[option]} and {name} are both --{option}. Give only one.")
        elif option == "model.pretrained":
            options[option] = _model_in(folder)
        else:
            # A hyperparameter picks files within its channel.
            picked = options.get(option) or ""
            inside = [each if ":" in each else str(folder / each) for each in _as_list(picked)]
            options[option] = inside if isinstance(picked, list) else inside[0]
    if unused and "data.train" not in options:  # A bundled config would train on its sample.
        raise UsageError(
            f"The channel {unused[0]} is not used, and none is named train. Rename it, or give data.train."
        )
    return options


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _join_hosts() -> dict[str, Any]:
    """Under torchrun all is set. Without it there is one process on each host, which is told nothing of its rank."""
    hosts = sorted(json.loads(os.environ.get("SM_HOSTS", "[]")))
    if len(hosts) < 2 or "TORCHELASTIC_RUN_ID" in os.environ:
        return {}
    os.environ["NODE_RANK"] = str(hosts.index(os.environ["SM_CURRENT_HOST"]))
    os.environ.setdefault("MASTER_ADDR", hosts[0])
    os.environ.setdefault("MASTER_PORT", "7777")
    if interface := os.environ.get("SM_NETWORK_INTERFACE_NAME"):
        os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    return {"trainer.num_nodes": len(hosts)}


def job_arguments() -> list[str]:
    """The arguments of `fit`, from `SM_HPS`. In the flags, each launcher spells values its own way."""
    options = json.loads(os.environ["SM_HPS"])
    if "run_dir" in options or options.get("overwrite") not in (None, False, "false", "False"):
        raise UsageError(
            "On SageMaker the run folder is the job's checkpoint folder, and a restart must continue it. "
            "Leave out run_dir and overwrite; for a new run, give the job a new checkpoint S3 URI."
        )
    configs = [f"--config={config}" for config in _as_list(options.pop("config", []))]
    hardware = {"trainer.accelerator": "neuron"} if int(os.environ.get("SM_NUM_NEURONS") or 0) else {}
    options = hardware | _join_hosts() | _with_channels(options) | {"run_dir": str(_checkpoint_folder())}
    return configs + [
        f"--{name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in options.items()
    ]


def _hand_over(run_dir: Path) -> None:
    """SageMaker uploads these two folders. They are mounts, so they are filled and not replaced."""
    markers = shutil.ignore_patterns("*.sagemaker-upload*")  # They come and go while the checkpoints are synced.
    shutil.copytree(run_dir / "model", os.environ["SM_MODEL_DIR"], ignore=markers, dirs_exist_ok=True)
    if outputs := os.environ.get("SM_OUTPUT_DATA_DIR"):
        os.makedirs(outputs, exist_ok=True)
        for name in _OUTPUTS:
            if (run_dir / name).exists():
                shutil.copyfile(run_dir / name, Path(outputs) / name)


def _record_failure(error: BaseException) -> None:
    """Only the first 1,024 characters are shown, so the cause comes first. The first rank to fail writes."""
    if isinstance(error, SystemExit):
        text = f"Stopped before the end (status {error.code}). A job with the same checkpoint S3 URI continues."
    elif is_out_of_memory(error):
        text = out_of_memory_message(error, training=True)
    elif exit_status(error) is None:
        text = f"{type(error).__name__}: {error}\n\n{''.join(traceback.format_exception(error))}"
    else:
        text = str(error)
    with suppress(OSError, KeyError), open(Path(os.environ["SM_OUTPUT_DIR"]) / "failure", "x") as file:
        file.write(console.printable(text))


def run_job(fit: Callable[[list[str]], None]) -> None:
    """Train or continue, and hand the best model to SageMaker."""
    try:
        args = job_arguments()
        fit(args)
        if console.speaks() and os.environ.get("GROUP_RANK", os.environ.get("NODE_RANK", "0")) == "0":
            _hand_over(Path(args[-1].removeprefix("--run_dir=")))
    except BaseException as error:
        _record_failure(error)
        raise
