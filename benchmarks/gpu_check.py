"""Tests and measures a GPU, on a machine that may have no network, no make and only some of the packages.

python -m benchmarks.gpu_check --fetch wheels               # Beforehand, where there is a network.
python -m benchmarks.gpu_check --wheels wheels [PART ...]   # On the machine.

The machine needs torch, transformers, Lightning, accelerate, peft, pytest and the usual scientific packages. Nothing is
installed there: the wheels of packages that it lacks are unpacked into a temporary folder.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

_ROOT = Path(__file__).parents[1]
_CARRIED = ("jsonargparse[signatures]", "chardet", "xopen", "lazy-loader", "rouge-score", "sacrebleu", "optuna")
_PRESENT = ("numpy", "pyyaml", "regex", "tqdm")  # transformers needs them, so they are not carried.
_TEXT_TO_TEXT = "(qna or translation or summarization or mixture or (mlm and not bert))"
_TESTS = ("pytest", "tests/gpu", "-v", "--tb=short", "-p", "no:cacheprovider", "-k")
_BENCHMARK = ("benchmarks.against_trainer", "--gpu_cases", "--from_config")
PARTS = {
    "first": (*_TESTS, "not compiled and (qna or classification or memory)"),
    "short": (*_BENCHMARK, "--modes", "eager", "--only", "qna", "classification", "generation"),
    "qna-compiled": (*_BENCHMARK, "--modes", "compiled", "--only", "qna"),
    "classification-compiled": (*_BENCHMARK, "--modes", "compiled", "--only", "classification"),
    "test": (*_TESTS, "not compiled and not (qna or classification or memory)"),
    "long": (*_BENCHMARK, "--only", "long-classification", "long-translation"),
    "pretraining": (*_BENCHMARK, "--only", "pretraining"),
    "test-compiled": (*_TESTS, f"compiled and {_TEXT_TO_TEXT}"),
    "test-compiled-encoders": (*_TESTS, f"compiled and not {_TEXT_TO_TEXT}"),
}
"""The module and the arguments of each part. The most telling come first."""


def fetch(wheels: Path) -> None:
    """Put the wheels of the small packages that a GPU machine often lacks into a folder."""
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", f"--constraint={_ROOT / 'constraints.txt'}"]
    subprocess.run([*pip, f"--wheel-dir={wheels}", *_CARRIED], check=True)
    for wheel in wheels.glob("*.whl"):
        if parse_wheel_filename(wheel.name)[0] in _PRESENT:
            wheel.unlink()


def _is_installed(name: str) -> bool:
    with suppress(metadata.PackageNotFoundError):
        return bool(metadata.version(name))
    return False


def unpack_missing(wheels: Path, site: Path) -> list[str]:
    """Unpack the wheels of the packages that this Python lacks and can use. Return their names."""
    usable_tags = set(sys_tags())
    names = []
    for wheel in sorted(wheels.glob("*.whl")):
        name, _, _, tags = parse_wheel_filename(wheel.name)
        if tags & usable_tags and not _is_installed(name):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)
            names.append(str(name))
    return names


def _run_part(name: str, site: Path, out: Path, seconds: float | None) -> str:
    """Run one part, whose output goes to its own file line by line. Return how it has ended."""
    paths = [str(_ROOT), str(site), *filter(None, [os.environ.get("PYTHONPATH")])]
    offline = {"HF_HUB_OFFLINE": "1", "WANDB_MODE": "disabled", "AWS_EC2_METADATA_DISABLED": "true"}
    environment = os.environ | offline | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # The machine's own plugins may be broken, and none is needed.
    command = [sys.executable, "-m", *PARTS[name]]
    with (out / f"{name}.txt").open("w") as log:
        try:
            ended = subprocess.run(command, cwd=_ROOT, env=environment, stdout=log, stderr=log, timeout=seconds)
        except subprocess.TimeoutExpired:
            return "out of time"
    return "passed" if ended.returncode == 0 else "FAILED"


def main() -> None:
    """Run the parts in their order, whether or not an earlier one has failed."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"By default all: {', '.join(PARTS)}.")
    parser.add_argument("--fetch", type=Path, metavar="FOLDER", help="Only fill this folder with wheels.")
    parser.add_argument("--wheels", type=Path, metavar="FOLDER", help="The folder that --fetch has filled.")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-check"), help="The folder for the results.")
    parser.add_argument("--minutes", type=float, help="End after this time, with what has been written by then.")
    options = parser.parse_args()
    if options.fetch:
        fetch(options.fetch)
        return
    for name in set(options.parts) - set(PARTS):
        parser.error(f"There is no part {name}. Choose from {', '.join(PARTS)}.")
    if options.wheels and not any(options.wheels.glob("*.whl")):
        parser.error(f"{options.wheels} has no wheels. Fill it with --fetch, where there is a network.")

    options.out.mkdir(parents=True, exist_ok=True)
    start = time.monotonic()
    outcomes = []
    with tempfile.TemporaryDirectory() as site:
        if options.wheels:
            print(f"Unpacked: {', '.join(unpack_missing(options.wheels, Path(site))) or 'nothing'}.", flush=True)
        for name in options.parts or PARTS:
            seconds_left = None if options.minutes is None else 60 * options.minutes - (time.monotonic() - start)
            outcomes.append(_run_part(name, Path(site), options.out, seconds_left))
            print(
                f"{name}: {outcomes[-1]} at {time.monotonic() - start:.0f} s. See {options.out / name}.txt", flush=True
            )
            if outcomes[-1] == "out of time":
                break
    raise SystemExit(0 if set(outcomes) == {"passed"} else 1)


if __name__ == "__main__":
    main()
