"""Decides whether Go's pretrained model computes what a module does."""

import copy
import re
from collections.abc import Mapping
from typing import Any

import torch

_CLASS_NAMES = re.compile(
    r"(Bert|DistilBert|Roberta|GPT2|Llama|Qwen2)ForSequenceClassification|GPT2LMHeadModel|(Llama|Qwen2)ForCausalLM"
    r"|ViTForImageClassification"
)
_UNSUPPORTED_LORA_SETTINGS = (
    "use_dora", "lora_bias", "use_qalora", "layer_replication", "trainable_token_indices", "target_parameters",
    "alora_invocation_tokens", "arrow_config",
)  # fmt: skip


class UnsupportedError(Exception):
    """The module or its data needs a trace."""


def _is_from(value: Any, package: str) -> bool:
    return type(value).__module__.startswith(package + ".")


def get_base_model(module: Any) -> Any:
    """Return the transformers model that module is or wraps, or None unless it is of a supported class."""
    base = module.get_base_model() if _is_from(module, "peft") and hasattr(module, "get_base_model") else module
    return base if _is_from(base, "transformers") and _CLASS_NAMES.fullmatch(type(base).__name__) else None


def is_language_model(base: Any) -> bool:
    """Return whether a result of get_base_model predicts tokens."""
    return not type(base).__name__.endswith("Classification")


def is_trainable_with_lora(name: str) -> bool:
    """Return whether Go can train a parameter of a PEFT model: an adapter, a saved module or a classifier's head."""
    return ".original_module." not in name and bool(re.search(r"\.lora_[AB]\.|\.modules_to_save\.|(classifier|score)\.", name))


def check_module(module: Any) -> None:
    """Raise UnsupportedError unless the module is what its configuration describes."""
    base = get_base_model(module)
    for name, layer in module.named_modules():
        hooks = [*layer._forward_hooks.values(), *layer._forward_pre_hooks.values(), *layer._backward_hooks.values()]
        if any(not getattr(hook, "__module__", "").startswith("transformers.") for hook in hooks) or "forward" in vars(layer):
            raise UnsupportedError(f"{name or 'the module'} has a hook or a replaced forward")
    with torch.device("meta"):
        expected_model = type(base)(copy.deepcopy(base.config))
    layers = {_unwrap_name(name): layer for name, layer in base.named_modules() if ".modules_to_save" not in name}
    for name, expected in expected_model.named_modules():
        actual = layers.get(name)
        if actual is None or type(actual) is not type(expected) or actual.extra_repr() != expected.extra_repr():
            raise UnsupportedError(f"{name} differs from what the model's config describes")
    if base is not module:
        _check_adapters(module)
    elif any(_is_from(layer, "peft") for layer in module.modules()):
        raise UnsupportedError("it has injected adapters, but is not a PeftModel")


def _unwrap_name(name: str) -> str:
    return re.sub(r"\.(base_layer|original_module)\b", "", name)


def _check_adapters(module: Any) -> None:
    config = module.active_peft_config
    if len(module.peft_config) > 1 or config.peft_type != "LORA" or config.bias != "none":
        raise UnsupportedError("its adapters are not one LoRA adapter without biases")
    if setting := next((key for key in _UNSUPPORTED_LORA_SETTINGS if getattr(config, key, None)), None):
        raise UnsupportedError(f"its LoraConfig sets {setting}")
    for name, layer in module.named_modules():
        if hasattr(layer, "lora_A") and (layer.merged or layer.disable_adapters or not layer.lora_A):
            raise UnsupportedError(f"the adapter of {name} is merged, disabled or not on a linear layer")
    for name, parameter in module.named_parameters():
        if parameter.requires_grad and not is_trainable_with_lora(name) and ".original_module." not in name:
            raise UnsupportedError(f"{name} requires a gradient, but is not in modules_to_save")


def check_data_section(base: Any, section: Mapping[str, Any]) -> None:
    """Reject a section of text that is for another head than the module's."""
    predicts_tokens = bool(section.get("prompt")) or not (section.get("label") or section.get("targets"))
    if predicts_tokens != is_language_model(base):
        task = "next-token prediction" if predicts_tokens else "classification"
        raise ValueError(f"data: the columns describe {task}, but the model is a {type(base).__name__}")
