"""Records a module or a loss as a program, which the Go package internal/traced imports and differentiates.

The recording is a dispatch mode at several batch sizes. It avoids torch.export, which takes seconds to import.
"""

from .calls import call_model, convert_state_dict, find_logits_index, get_logits
from .errors import UntraceableError
from .loss import BoundLoss, LossTracer, WeightsArgument
from .model import Trace, trace_model

__all__ = [
    "BoundLoss",
    "LossTracer",
    "Trace",
    "UntraceableError",
    "WeightsArgument",
    "call_model",
    "convert_state_dict",
    "find_logits_index",
    "get_logits",
    "trace_model",
]
