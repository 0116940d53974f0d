"""What watches a run: checkpoints, pre-emption, throughput, predictions and head specialization."""

from callbacks.best_checkpoint import BestCheckpoint
from callbacks.compiler_cache import CompilerCache
from callbacks.errors import SaveError, Stopped
from callbacks.predictions import PredictionWriter, WrongLabelWriter
from callbacks.preemption import Preemption
from callbacks.reasons import Reasons
from callbacks.samples import Samples
from callbacks.specialization import Specialization
from callbacks.throughput import Throughput
from callbacks.xla_compiles import XLACompiles

__all__ = [
    "BestCheckpoint",
    "CompilerCache",
    "PredictionWriter",
    "Preemption",
    "Reasons",
    "Samples",
    "SaveError",
    "Specialization",
    "Stopped",
    "Throughput",
    "WrongLabelWriter",
    "XLACompiles",
]
