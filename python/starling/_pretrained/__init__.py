"""Gives a transformers or PEFT module to Go as a pretrained model, which needs no trace."""

from .selection import prepare_pretrained
from .snapshot import Snapshot

__all__ = ["Snapshot", "prepare_pretrained"]
