"""What a checkpoint stores of a data module. The keys are a stored format, and never change."""

from typing import TypedDict

from datamodules.batching.plan import Epochs, PlanStart
from datamodules.errors import DataError
from datamodules.input_format import Reading

# Each key is also the name by which a message tells the user what has changed.
PlanState = TypedDict(
    "PlanState",
    {
        "the content of --data.train": str,
        "--seed_everything": int,
        "--data.global_batch_size": int,
        "the length of an epoch": int,
    },
)


class DataState(Reading, total=False):
    """The `state_dict` of a data module. It is empty while no training split is loaded.

    It has no position, because the trainer's step says how far the run has come.

    Attributes:
        plan: All that decides which examples each step holds.
        val: The fingerprint of the validation split, or None if there is none.
        begun: Whether the run had taken a step. Older checkpoints lack it.
        column_names: The name of each role's column in the training data.
        column_count: How many columns the training data has, where that is known. Older checkpoints lack it.
        parts: For a mixture, the state of each part.
        plan_start: The steps and the epochs before the plan began. Older checkpoints lack it.
    """

    plan: PlanState
    val: str | None
    begun: bool
    column_names: dict[str, str]
    column_count: int | None
    parts: dict[str, "DataState"]
    plan_start: list[int]


def plan_state(fingerprint: str, seed: int, global_batch_size: int, steps_per_epoch: int) -> PlanState:
    """Return the `plan` of a state. `fingerprint` is that of the training split."""
    return {
        "the content of --data.train": fingerprint,
        "--seed_everything": seed,
        "--data.global_batch_size": global_batch_size,
        "the length of an epoch": steps_per_epoch,
    }


def training_fingerprint(state: DataState) -> str:
    """Return the fingerprint of the split that a checkpoint was trained on."""
    return state["plan"]["the content of --data.train"]


def plan_start(state: DataState) -> PlanStart:
    """Return where in its run the plan of a state began."""
    return PlanStart(*state.get("plan_start", []))


def start_after(stored: DataState, epochs: Epochs, step: int) -> PlanStart:
    """Return where a new plan with these `epochs` begins, if it follows `step` steps of the `stored` one.

    It begins with a new epoch, so that it serves each of its examples once before any comes again.
    """
    former_epochs = Epochs(stored["plan"]["the length of an epoch"], epochs.steps_to_merge, plan_start(stored))
    epoch, steps_into_epoch = former_epochs.locate(step)
    return PlanStart(step=step, epoch=epoch + 1 if steps_into_epoch else epoch)


def require_same_plan(stored: DataState, current: DataState) -> None:
    """Raise unless the steps of both states hold the same examples."""
    for name, value in current["plan"].items():
        if stored["plan"].get(name) != value:
            raise DataError(f"{name} has changed since the checkpoint. Put it back, or start a new run.")
    if stored.get("windowing") != current.get("windowing"):
        raise DataError("--data.long_inputs has changed since the checkpoint. Leave it out, or start a new run.")


def stored_reading(state: DataState) -> Reading:
    """Return the fields of a state that say how its run read text."""
    reading: Reading = {"special_as_text": state.get("special_as_text", [])}
    if "input_template" in state:
        reading["input_template"] = state["input_template"]
    if "stratified" in state:
        reading["stratified"] = state["stratified"]
    if "rows_version" in state:
        reading["rows_version"] = state["rows_version"]
    if "word_splitting" in state:
        reading["word_splitting"] = state["word_splitting"]
    if "windowing" in state:
        reading["windowing"] = state["windowing"]
    return reading
