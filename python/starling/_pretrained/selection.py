"""Chooses between a pretrained model and a trace."""

from collections.abc import Mapping
from typing import Any

from .._connection import logger
from .._dataset import FederatedDataset
from .snapshot import Snapshot
from .support import UnsupportedError, check_data_section, check_module, get_base_model, is_language_model
from .tokens import TokenData, has_tokens


def prepare_pretrained(module: Any, options: Mapping[str, Any], data: Any, caller: str | None) -> tuple[Snapshot | None, Any]:
    """Return the snapshot of a module that Go reads as a pretrained model, or else None, and the data for either.

    Args:
        module: The run's module, or None for a model section.
        options: The other keys of the model's dict.
        data: The run's data.
        caller: The Python code that needs the module itself, if there is some.
    """
    if module is None:
        return None, _convert_tokens(data) if "pretrained" in options else data
    if (base := get_base_model(module)) is None:
        return None, data
    if keys := sorted(options.keys() & {"pretrained", "lora", "adapter"}):
        raise ValueError(f"model.{keys[0]}: cannot be given with a module; wrap it with peft.get_peft_model")
    reads_text = isinstance(data, Mapping) and bool(data.get("text") or data.get("prompt"))
    if "tokenizer" in options and not reads_text:
        raise ValueError("model.tokenizer: has no effect without data.text or data.prompt; remove it")
    if caller and not reads_text:
        return None, data

    tokens = TokenData(data) if has_tokens(data) and base.config.model_type != "vit" else None
    try:
        if caller:
            raise UnsupportedError(f"{caller} needs the module itself")
        if tokens and (tokens.obstacle or tokens.has_positions != is_language_model(base)):
            raise UnsupportedError(tokens.obstacle or "the labels do not have the shape of its outputs")
        check_module(module)
    except UnsupportedError as error:
        if reads_text:  # which a trace cannot read
            raise ValueError(f"model: {type(base).__name__} cannot train as a pretrained model, since {error}") from None
        logger.warning("%s is traced, and not read as a pretrained model, since %s", type(base).__name__, error)
        return None, data

    if reads_text:
        check_data_section(base, data)
    snapshot = Snapshot(module)
    if reads_text or base.config.model_type == "vit" and not isinstance(data, FederatedDataset):
        snapshot.add_preprocessor(options.get("tokenizer"))
    if reads_text and not snapshot.has_tokenizer():
        raise ValueError('model: data needs its tokenizer.json; give {"module": model, "tokenizer": tokenizer}')
    return snapshot, tokens.convert() if tokens else data


def _convert_tokens(data: Any) -> Any:
    if not has_tokens(data):
        return data
    tokens = TokenData(data)
    if tokens.obstacle:
        raise ValueError(f"data: model.pretrained cannot read it, since {tokens.obstacle}")
    return tokens.convert()
