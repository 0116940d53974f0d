"""Measures the default settings against fixed targets, SetFit, a grid of settings, and plain fine-tuning of BERT.

python -m benchmarks.small_data --data FOLDER [CASE ...] [--seeds 3] [--processes 2] [--folder runs/small-data]

Every training is a whole command on one core. Results are kept in the folder, so a stopped benchmark continues.
"""

import argparse
import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import mean

from benchmarks.small_data.jobs import Job, Result, Runner
from benchmarks.small_data.sets import SETS
from lit_models.defaults.encoders import MULTILINGUAL_MODEL, TOPIC_MODEL

_ALL_ROWS = ("--data.val_fraction=0",)
_FEW_SHOT_SETS = ("banking77", "clinc150", "poems", "nusax")
_GRID_SETS = ("stsb", "goemotions", "wnut17")
_RATES = (2e-5, 1e-4, 5e-4)
_EPOCHS = (3, 10, 30)
_CURVE_SIZES = ("2-of-8", "8-of-8", "32-of-8", "100-of-8")
_CURVE_SIZES_OF_ALL_CLASSES = ("2-each", "5-published", "10-published")

Table = Iterator[list[object]]
"""The rows of a table, its headings first."""


def _defaults(data_set: str, size: str, seeds: int) -> list[Job]:
    return [Job("defaults", data_set, size, seed, flags=_ALL_ROWS) for seed in range(seeds)]


def _scores(results: list[Result]) -> str:
    each = ", ".join(f"{result.score:.3f}" for result in results)
    return f"{mean(result.score for result in results):.3f} ({each})" if len(results) > 1 else each


def _tfidf(results: list[Result]) -> str:
    baselines = [result.record["baselines"].get("test") for result in results]
    return "" if None in baselines else f"{mean(baseline['value'] for baseline in baselines):.3f}"


def _sizes(runner: Runner, sizes: tuple[str, ...], seeds: int) -> Table:
    jobs = {size: _defaults("banking77", size, seeds) for size in sizes}
    results = runner.run([job for of_size in jobs.values() for job in of_size])
    yield ["Banking77", "Rows", "Accuracy", "TF-IDF"]
    for size in sizes:
        of_size = [results[job] for job in jobs[size]]
        yield [size, of_size[0].record["examples"]["train"], _scores(of_size), _tfidf(of_size)]


def targets(runner: Runner, seeds: int) -> Table:
    """Train on the published splits of Banking77, and on 300 rows of uneven classes."""
    return _sizes(runner, ("5-published", "10-published", "uneven"), seeds)


def curve(runner: Runner, seeds: int) -> Table:
    """Train on more and more rows, of eight classes and then of all."""
    return _sizes(runner, (*_CURVE_SIZES, *_CURVE_SIZES_OF_ALL_CLASSES), seeds)


def whole(runner: Runner, seeds: int) -> Table:
    """Train on all of Banking77, with the defaults and with the recipe for bert-base."""
    jobs = [
        Job("recipe", "banking77", "all", config="recipes/classification-bert-base"),
        Job("defaults", "banking77", "all"),
    ]
    yield ["All of Banking77", "Accuracy", "TF-IDF", "Seconds"]
    for job, result in runner.run(jobs).items():
        yield [job.side, _scores([result]), _tfidf([result]), round(result.seconds)]


def setfit(runner: Runner, seeds: int) -> Table:
    """Train both sides from the same base model, on the same 8 rows of each class."""
    ours = {}
    for name in _FEW_SHOT_SETS:
        base_model = MULTILINGUAL_MODEL if name == "nusax" else TOPIC_MODEL
        ours[name] = [replace(job, side="same-base", base_model=base_model) for job in _defaults(name, "8-each", seeds)]
    theirs = {name: [replace(job, side="setfit", flags=()) for job in jobs] for name, jobs in ours.items()}
    results = runner.run([job for side in (theirs, ours) for jobs in side.values() for job in jobs])
    yield ["8 rows a class", "lit-text", "SetFit", "Seconds, lit-text", "Seconds, SetFit"]
    for name in _FEW_SHOT_SETS:
        sides = [[results[job] for job in side[name]] for side in (ours, theirs)]
        seconds = [round(mean(result.seconds for result in side)) for side in sides]
        yield [name, *map(_scores, sides), *seconds]


def grid(runner: Runner, seeds: int) -> Table:
    """Set the defaults beside plain fine-tuning of the same base model, at each rate and length."""
    defaults = runner.run([job for name in _GRID_SETS for job in _defaults(name, "200", seeds=1)])
    cells: dict[Job, list[Job]] = {}
    for job, result in defaults.items():
        base_model = result.record["base_model"]
        cells[job] = []
        for epochs, rate in itertools.product(reversed(_EPOCHS), _RATES):
            # Without validation data, it would save after every epoch.
            length = (f"--trainer.max_epochs={epochs}", f"--trainer.check_val_every_n_epoch={epochs}")
            flags = (*job.flags, f"--model.lr={rate}", *length)
            cells[job].append(replace(job, side=f"{rate}-for-{epochs}", base_model=base_model, flags=flags))
    results = runner.run([cell for of_set in cells.values() for cell in of_set])
    yield ["200 rows", "Score", "Defaults", "Best of the grid", "At"]
    for job, result in defaults.items():
        best = max(cells[job], key=lambda cell: results[cell].score)
        yield [job.data_set, SETS[job.data_set].score, _scores([result]), _scores([results[best]]), best.side]


def plain(runner: Runner, rows: int) -> Table:
    """Set the defaults beside the configs in `configs/plain/`. Both sides hold rows out, as they do by default."""
    ours = [Job("held-out", name, str(rows)) for name in SETS]
    theirs = [replace(job, side="plain", config=f"plain/{SETS[job.data_set].config}") for job in ours]
    results = runner.run([*theirs, *ours])
    yield [f"Up to {rows:,} rows", "Score", "Defaults", "Plain bert-base", "TF-IDF", "Share of the time"]
    for our_job, their_job in zip(ours, theirs, strict=True):
        our_result = results[our_job]
        their_result = results[their_job]
        name = our_job.data_set
        time_share = f"{our_result.seconds / their_result.seconds:.2f}"
        yield [name, SETS[name].score, _scores([our_result]), _scores([their_result]), _tfidf([our_result]), time_share]


_CASES = {case.__name__: case for case in (targets, whole, setfit, grid, plain, curve)}


def _print_table(table: Table) -> None:
    headings, *rows = table
    rule: list[object] = ["---"] * len(headings)
    for row in (headings, rule, *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)


def main() -> None:
    """Print a Markdown table for each case."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help=f"Some of {', '.join(_CASES)}. By default all.")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=2000, help="The most training rows in the case plain.")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--folder", type=Path, default=Path("runs/small-data"))
    parser.add_argument("--setfit_python", type=Path, default=Path(".venv-setfit/bin/python"))
    options = parser.parse_args()
    runner = Runner(options.data, options.folder, options.setfit_python, options.processes)
    for name in options.cases or _CASES:
        _print_table(_CASES[name](runner, options.rows if name == "plain" else options.seeds))


if __name__ == "__main__":
    main()
