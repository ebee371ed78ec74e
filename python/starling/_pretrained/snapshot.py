"""A module's configuration and present weights as Hugging Face directories, and the names of its tensors in Go."""

import json
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from .support import get_base_model, is_language_model, is_trainable_with_lora

_PEFT_PREFIX = "base_model.model."
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
_STORED_VIT_NAMES = {  # which Go uses without LoRA
    "vit.layers.": "vit.encoder.layer.", "q_proj": "attention.query", "k_proj": "attention.key", "v_proj": "attention.value",
    "o_proj": "output.dense", "mlp.fc1": "intermediate.dense", "mlp.fc2": "output.dense",
}  # fmt: skip


class Snapshot:
    """The files of a module, which last as long as this object.

    Attributes:
        directory: Holds base/, and for a PEFT model adapter/.
        frozen_names: The tensors that Go would train, but that require no gradient.
        class_count: The length of the outputs' last axis.
    """

    def __init__(self, module: Any) -> None:
        base = get_base_model(module)
        self.directory = Path(tempfile.mkdtemp(prefix="starling-"))
        weakref.finalize(self, shutil.rmtree, self.directory, ignore_errors=True)
        self.class_count: int = base.config.vocab_size if is_language_model(base) else base.config.num_labels
        self._adapter_name: str | None = None if base is module else module.active_adapter
        self._is_vit, self._is_gpt2 = (base.config.model_type == name for name in ("vit", "gpt2"))
        self._origin: str = base.config.name_or_path
        self._base_path = self.directory / "base" / "model.safetensors"

        state = module.state_dict(keep_vars=True)
        first_keys: dict[int, str] = {}
        self._stored_keys = {key: first_keys.setdefault(id(tensor), key) for key, tensor in state.items()}  # of tied tensors
        self._dtypes = {key: tensor.dtype for key, tensor in state.items()}
        tensors = {key: state[key] for key in first_keys.values()}
        self.frozen_names = [self._get_name(key) for key, t in tensors.items() if self._is_trainable(key) and not t.requires_grad]

        adapter_keys = {key for key in tensors if ".lora_" in key or ".modules_to_save." in key}
        _save_tensors({self._get_name(key): t for key, t in tensors.items() if key not in adapter_keys}, self._base_path)
        base.config.to_json_file(self._base_path.with_name("config.json"))
        if self._adapter_name is not None:
            path = self.directory / "adapter" / "adapter_model.safetensors"
            _save_tensors({_PEFT_PREFIX + self._get_name(key): tensors[key] for key in adapter_keys}, path)
            settings = module.active_peft_config.to_dict()
            settings |= {"init_lora_weights": True, "loftq_config": None, "corda_config": None}  # the weights are given
            path.with_name("adapter_config.json").write_text(json.dumps(settings, indent=2, sort_keys=True, default=sorted))

    def add_preprocessor(self, tokenizer: Any) -> None:
        """Add a tokenizer, given as an object, a directory or a hub name, or else the preprocessing of the model's origin."""
        from transformers.utils import cached_file  # only a caller with such a model has it

        if hasattr(tokenizer, "save_pretrained"):
            tokenizer.save_pretrained(self._base_path.parent)
        elif origin := os.fspath(tokenizer or self._origin):
            for name in ("preprocessor_config.json",) if self._is_vit else _TOKENIZER_FILES:
                if path := cached_file(origin, name, _raise_exceptions_for_missing_entries=False):
                    shutil.copyfile(path, self._base_path.with_name(name))

    def has_tokenizer(self) -> bool:
        """Return whether Go can encode text."""
        return self._base_path.with_name("tokenizer.json").exists()

    def decode_state_dict(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the module's whole state_dict, with Go's tensors and with any change of the base merged."""
        base, state = safetensors.torch.load_file(self._base_path), {}
        for key, stored_key in self._stored_keys.items():
            name = self._get_name(stored_key)
            value = tensors[name] if self._is_trainable(stored_key) else base[name].clone()
            if (delta := tensors.get(self._get_delta_name(key))) is not None:
                if stored_key != key:
                    raise ValueError(f"the algorithm has changed {key}, which the module ties to {stored_key}; export the run")
                value = value.float() + (delta.T if self._is_transposed(key) else delta)
            state[key] = value.to(self._dtypes[key])
        return state

    def encode_state_dict(self, state: Mapping[str, Tensor], has_deltas: bool) -> dict[str, Tensor]:
        """Return Go's tensors for a state_dict of the module. has_deltas says whether the algorithm changes the base."""
        base, tensors = safetensors.torch.load_file(self._base_path), {}
        for key, value in state.items():
            if key not in self._stored_keys:
                raise ValueError(f"the module has no tensor {key}")
            name = self._get_name(self._stored_keys[key])
            if self._is_trainable(self._stored_keys[key]):
                tensors[name] = value
                continue
            delta = value.detach().cpu().float() - base[name].float()
            if has_deltas and (delta_name := self._get_delta_name(key)):
                tensors[delta_name] = delta.T if self._is_transposed(key) else delta
            elif delta.any():
                raise ValueError(f"tensor {key} is frozen, so it cannot change")
        return tensors

    def _is_trainable(self, key: str) -> bool:
        return self._adapter_name is None or is_trainable_with_lora(key) and ".base_layer." not in key

    def _is_transposed(self, key: str) -> bool:
        return self._is_gpt2 and ".h." in key

    def _get_delta_name(self, key: str) -> str:
        return self._get_name(key).removesuffix("weight") + "base_delta" if key.endswith(".base_layer.weight") else ""

    def _get_name(self, key: str) -> str:
        """Return Go's name for a key of the module's state_dict."""
        if self._adapter_name is None:
            return re.sub("|".join(_STORED_VIT_NAMES), lambda match: _STORED_VIT_NAMES[match[0]], key) if self._is_vit else key
        adapter = re.escape(self._adapter_name)
        wrappers = rf"\.(base_layer|original_module|modules_to_save\.{adapter})(?=\.)|(?<=\.lora_[AB])\.{adapter}(?=\.)"
        return re.sub(wrappers, "", key.removeprefix(_PEFT_PREFIX))


def _save_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    path.parent.mkdir()
    narrowed = {name: t.float() if t.dtype == torch.float64 else t for name, t in tensors.items()}
    safetensors.torch.save_file({name: t.detach().cpu().contiguous() for name, t in narrowed.items()}, path, {"format": "pt"})
