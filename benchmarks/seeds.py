"""The command line of a benchmark that runs one of its cases for each of several seeds."""

import argparse
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path


def case_parser(description: str | None, cases: Iterable[str]) -> argparse.ArgumentParser:
    """With the options that `seed_folders` reads."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=list(cases))
    parser.add_argument("--data", type=Path, required=True, help="The folder of the public data sets.")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first_seed", type=int, default=0, help="To add seeds to those of an earlier run.")
    parser.add_argument("--keep", type=Path, help="A folder for the runs. Without it they are deleted.")
    return parser


def seed_folders(options: argparse.Namespace) -> Iterator[Path]:
    """A new folder for each seed, while `options.seed` is that one."""
    with tempfile.TemporaryDirectory() as temporary:
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            options.seed = seed
            (scratch := (options.keep or Path(temporary)) / f"{options.case}-{seed}").mkdir(parents=True)
            yield scratch
