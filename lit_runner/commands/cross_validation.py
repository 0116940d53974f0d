"""`validate` and `predict` for a run with folds. Its model has trained on all rows, so the folds judge those."""

import logging
from pathlib import Path

from callbacks.label_review import LabelReview
from callbacks.predictions import add_if_doubtful
from callbacks.record_files import RecordFile, is_workbook, parse_records
from lit_models.loading.checkpoint_content import Checkpoint
from lit_models.loading.checkpoints import read_checkpoint
from lit_runner import console
from lit_runner.cli import TextCLI
from lit_runner.commands.evaluation_weights import Weights
from lit_runner.errors import UsageError
from lit_runner.runs.folder import CV_PREDICTIONS, MODEL, RunFolder
from lit_runner.runs.settings import Settings

log = logging.getLogger(__name__)

_OR_GIVE_ROWS = "To score this checkpoint itself, give other rows as --data.val."


def _is_of_run(checkpoint: Checkpoint, folder: RunFolder) -> bool:
    record = folder.read_record()
    return record is not None and record.id == checkpoint.run.id


def fold_predictions_for(cli: TextCLI, folder: RunFolder, weights: Weights) -> Path | None:
    """Return the folder's file of its folds' predictions, if the weights are that run's and so know those rows."""
    if not (folder / CV_PREDICTIONS).is_file():
        return None
    if weights.checkpoint_path is None:
        are_own_weights = Path(cli.model.backbone.pretrained).resolve() == (folder / MODEL).resolve()
    else:
        are_own_weights = _is_of_run(read_checkpoint(weights.checkpoint_path), folder)
    # A fold has such a file too, of the rows that it was not trained on.
    has_folds = bool(Settings(folder.read_settings()).flat.get("folds"))
    return folder / CV_PREDICTIONS if are_own_weights and has_folds else None


def _write_wrong_labels(cli: TextCLI, folder: RunFolder, checkpoint: Checkpoint, path: Path) -> int:
    if not _is_of_run(checkpoint, folder) or not (folder / CV_PREDICTIONS).exists():
        raise UsageError(f"--wrong_labels needs the {CV_PREDICTIONS} of the checkpoint's run. Give that --run_dir.")
    predictions = parse_records((folder / CV_PREDICTIONS).read_bytes(), folder / CV_PREDICTIONS)
    if is_workbook(path):
        review = LabelReview(path)
        for prediction in predictions:
            review.add(prediction)
        return review.write(cli.datamodule, "train")
    file = RecordFile(path)
    count = sum(add_if_doubtful(file, prediction) for prediction in predictions)
    file.finish()
    return count


def show_cross_validation(cli: TextCLI, folder: RunFolder, weights: Weights, wrong_labels: Path | None) -> int:
    """Print the scores of the folds. Write any likely wrong labels to a file, and return how many there are."""
    assert weights.checkpoint_path is not None
    checkpoint = read_checkpoint(weights.checkpoint_path)
    verdict = checkpoint.module.verdict
    if verdict is None:
        raise UsageError(f"Only the last step of a run with folds has their scores. {_OR_GIVE_ROWS}")
    for change in cli.settings.changes_since(checkpoint.run.settings):
        if change.bears_on_results or change.name == "data.train":
            log.warning("The folds were scored before the change of %s. %s", change, _OR_GIVE_ROWS)

    record = folder.read_record()
    console.say(console.scores(verdict.scores))
    console.support(verdict, cli.checkpoint.monitor or cli.model.monitor)
    console.say(f"  {verdict.caveat(is_tuned=record is not None and record.is_tuned)}")
    return 0 if wrong_labels is None else _write_wrong_labels(cli, folder, checkpoint, wrong_labels)
