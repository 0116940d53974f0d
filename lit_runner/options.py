"""The options that describe a run, and the parser that checks them."""

from typing import Any, NoReturn

from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LRSchedulerTypeTuple
from torch.optim import Optimizer

from callbacks import BestCheckpoint
from datamodules import TextDataModule
from datamodules.subclasses import import_modules
from lit_models import TextModule
from lit_runner.loggers.wandb import WandbOptions
from lit_runner.parse_errors import short_error
from lit_runner.runs.class_options import option_classes, option_defaults
from lit_runner.runs.settings import CHOSEN

_SET_BY_THE_RUNNER = {"data": ("tokenizer", "seed"), "checkpoint": ("dirpath",)}
_TRAINER_DEFAULTS = {
    "trainer.log_every_n_steps": 10,
    "trainer.num_sanity_val_steps": 0,
    "trainer.enable_model_summary": False,
    # FSDP2 cannot gather weights into tensors that were made in inference mode.
    "trainer.inference_mode": False,
}

# A config may give a bare class name, which the parser looks for among the classes that are imported.
import_modules("lit_models")
import_modules("datamodules")


class OptionParser(LightningArgumentParser):
    """Reports a mistake as a `UsageError` of one line."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """Raise, where argparse would print the whole usage and exit."""
        if not self.exit_on_error:
            super().error(message, ex)
        known_options = {action.dest for action in self._actions}
        classes = option_classes()
        # An option of another task is as unknown as any, so only the class that the message names counts.
        named_classes = [(section, cls) for section, cls in classes if f".{cls.__name__}'" in message]
        for section, cls in named_classes or classes:
            known_options.update(f"{section}.{name}" for name in option_defaults(cls))
        raise short_error(message, known_options)


def hidden_arguments(section: str) -> set[Any]:
    """Return the constructor arguments of a section's class that are not options, because the runner sets them."""
    return set(_SET_BY_THE_RUNNER.get(section, ()))


def add_run_options(parser: LightningArgumentParser) -> None:
    """Add the options that belong to no class."""
    parser.add_argument(
        "--seed_everything",
        type=int,
        default=0,
        help="The seed of all that is random in the run: the order of the examples, dropout, noise and new weights.",
    )
    parser.add_argument(
        "--run_dir",
        type=str | None,
        default=None,
        help="The folder for the run's checkpoints, model and report. It may be an fsspec URL, such as "
        "`s3://bucket/run`. By default it is the folder of a run's `config.yaml` that is given as "
        "`--config`, or else a folder in `runs/`, named after the config and a hash of the settings and "
        "the data.",
    )
    parser.add_argument(
        "--folds",
        type=int | None,
        default=None,
        help="Cross-validate with this many folds, and then train the saved model on all rows. 0 trains once, "
        "and holds out some rows for validation. By default a task that labels texts or words gets 5 folds "
        "if it has few rows and no validation data.",
    )
    parser.add_argument(
        "--seeds",
        type=int | None,
        default=None,
        help="Repeat the run with this many seeds, counting up from `--seed_everything`, to see how much the "
        "score varies. The saved model is the first seed's. By default there is one seed.",
    )
    parser.add_argument(
        "--max_tokens",
        type=int | None,
        default=None,
        help="End the run with the first step that brings the logged `tokens_seen` to this number. By default "
        "tokens do not limit the run.",
    )
    parser.add_argument(
        "--val_every_n_steps",
        type=int | None,
        default=None,
        help="Validate once in this many optimiser steps. By default a run validates about five times.",
    )
    parser.add_argument(
        "--tensorboard",
        type=bool,
        default=False,
        help="Have `fit` log to TensorBoard too. The files go to `tensorboard/` in the run folder.",
    )
    parser.add_argument(
        "--fit_memory",
        type=bool,
        default=False,
        help="Before the first step, have `fit` raise `--trainer.accumulate_grad_batches` until the largest "
        "step fits in memory. This does not change the gradient.",
    )
    parser.add_argument(
        f"--{CHOSEN}",
        type=dict[str, Any] | None,
        default=None,
        help="The section of a run's `config.yaml` in which `fit` stores the values that it has chosen. You do "
        "not need to give it. A new run chooses its own values.",
    )


def add_class_options(parser: LightningArgumentParser) -> None:
    """Add a section of options for each object that a run is built from."""
    parser.add_subclass_arguments(TextModule, "model", required=True)
    parser.add_subclass_arguments(TextDataModule, "data", required=True, skip=hidden_arguments("data"))
    parser.add_class_arguments(BestCheckpoint, "checkpoint", skip=hidden_arguments("checkpoint"))
    parser.add_class_arguments(WandbOptions, "wandb")
    add_optimizer_options(parser)
    parser.add_lightning_class_args(Trainer, "trainer")
    set_trainer_defaults(parser)


def add_optimizer_options(parser: LightningArgumentParser) -> None:
    """Add `--optimizer` and `--lr_scheduler`. The parser does not build them, since they need the model's weights."""
    parser.add_subclass_arguments(
        Optimizer,
        "optimizer",
        instantiate=False,
        fail_untyped=False,
        skip={"params"},
        help="A class of `torch.optim` to train with. It replaces the module's own optimiser and its "
        "learning-rate schedule.",
    )
    parser.add_subclass_arguments(
        LRSchedulerTypeTuple,
        "lr_scheduler",
        instantiate=False,
        fail_untyped=False,
        skip={"optimizer"},
        help="A learning-rate scheduler class of torch. It replaces `--model.schedule`.",
    )


def set_trainer_defaults(parser: LightningArgumentParser) -> None:
    """Replace those of Lightning's defaults that do not suit these runs."""
    parser.set_defaults(dict(_TRAINER_DEFAULTS))
