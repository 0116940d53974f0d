"""What a comparison needs of the earlier run: the rows that its model was trained on, and that model's answers."""

import io
import json
import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from datamodules.encoding.inputs import TextAndPair
from datamodules.encoding.template import Template
from datamodules.encoding.words import Worded
from datamodules.sources.remote import is_url
from datamodules.tokens.overlap import TrainingInputs
from lit_models.handlers.records import Record
from lit_models.handlers.settings import SETTINGS_FILE, ServingSettings
from lit_runner.deploy.folders import open_folder
from lit_runner.errors import UsageError
from lit_runner.report.reported_run import Run
from lit_runner.report.run_files import RunFiles, read_errors_as_usage
from lit_runner.runs import trained_inputs
from lit_runner.runs.folder import BEST, MODEL, TRAINING_INPUTS

log = logging.getLogger(__name__)

_TEST_BOTH = "Run test on both with the same new rows as --data.test, and then report again."


@contextmanager
def _on_this_machine(run: Run, names: Sequence[str]) -> Iterator[Path]:
    """Yield a local folder that has these files of a run. Those behind a URL are downloaded for the while."""
    files = RunFiles(run.location)
    if not is_url(run.location):
        yield Path(files.root)
        return
    with tempfile.TemporaryDirectory(prefix="lit-text-report-") as folder:
        with read_errors_as_usage(run.name):
            for name in filter(files.exists, names):
                files.download(name, Path(folder, name))
        yield Path(folder)


def inputs_trained_on(run: Run, training_file: str | None) -> TrainingInputs:
    """Return what a run's model and its ancestors were trained on. `training_file` stands in for missing hashes."""
    inputs = trained_inputs.read(io.BytesIO(run.read_file(TRAINING_INPUTS) or b""))
    if inputs is None:
        with _on_this_machine(run, [BEST]) as folder:
            inputs = trained_inputs.recover(folder / BEST, training_file)
    if inputs is None:
        source = "--earlier_data" if training_file else "its --data.train"
        raise UsageError(
            f"The rows that {run.name} was trained on are not known: it has no {TRAINING_INPUTS}, and "
            f"{source} is gone or has other rows. Give the file as it was then as --earlier_data."
        )
    return inputs


def _model_settings(run: Run) -> ServingSettings | None:
    with read_errors_as_usage(run.name):
        return json.loads(run.read_file(f"{MODEL}/{SETTINGS_FILE}") or "null")


def _form_of_inputs(settings: ServingSettings) -> tuple[bool, str]:
    """Return whether a model reads pairs, and the fixed words of its template. A field may have been renamed."""
    template = settings.get("input_template")
    return bool(settings.get("pairs")), Template(template).words if template else ""


def require_same_inputs(earlier: Run, later: Run) -> None:
    """Raise unless the runs make the same input of a row. Otherwise even an old row would pass for a new one."""
    earlier_settings = _model_settings(earlier)
    later_settings = _model_settings(later)
    if earlier_settings is None:
        raise UsageError(
            f"{earlier.name} has no {MODEL}/ to run on the new rows. Let its fit finish, or export it there."
        )
    if later_settings is not None and _form_of_inputs(earlier_settings) != _form_of_inputs(later_settings):
        raise UsageError(f"They differ in --data.pair_column or --data.input_template. {_TEST_BOTH}")


def _as_input(record: Record, template: Template | None) -> TextAndPair:
    """Return a record's input with what its text does not show: its words, or the fields of its template."""
    text = record["input"]
    if "words" in record:
        spans = []
        end = 0
        for word in record["words"]:
            start = text.index(word, end)
            end = start + len(word)
            spans.append((start, end))
        return Worded.of(text, spans), None
    return template.with_parts(text) if template else text, record.get("pair")


def answers(run: Run, records: Sequence[Record]) -> tuple[list[Record], list[str]]:
    """Run a run's saved model on the inputs of some records. Return its records, and the names of its outputs."""
    log.info("Running the model of %s on %s rows.", run.name, f"{len(records):,}")
    with read_errors_as_usage(run.name):
        model_files = [f"{MODEL}/{name}" for name in RunFiles(run.location).file_names_in(MODEL)]
    with _on_this_machine(run, model_files) as folder:
        predictor = open_folder(folder / MODEL)
        template_text = predictor.settings.get("input_template")
        template = Template(template_text) if template_text else None
        predicted = predictor.records([_as_input(record, template) for record in records])
        return predicted, [] if predictor.generates else predictor.handler.label_names
