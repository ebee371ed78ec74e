"""The reference's models as the PyTorch peers run them, and what those on one device share."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from reference.models import build_model

from .common import Experiment
from .network import build_network
from .vit import build_vit
from .workloads import Spec

EVALUATION_BATCH_SIZE = 200


def apply_memory_format(job: Experiment, x: Any) -> Any:
    """Images or a model, channels-last where that is faster. For ResNet-18 it is not."""
    return x.to(memory_format=torch.channels_last) if job.model.get("name") == "cnn" else x


def build_named_model(section: Spec, input_shape: Sequence[int], output_count: int) -> nn.Module:
    """The built-in model that section["name"] selects, with random weights."""
    return (build_vit if section["name"] == "vit" else build_model)(section, input_shape, output_count)


def build_tuned_model(job: Experiment) -> nn.Module:
    """The model, with its initial weights."""
    input_shape = job.test[0].shape[1:]
    model = build_network(job.network).module if job.network else build_named_model(job.model, input_shape, job.model["classes"])
    model.load_state_dict(load_file(job.init))
    if job.model.get("name") not in ("linear", "mlp", "cnn"):
        return model
    encoder, head = model.children()
    layers = [nn.ReLU(inplace=True) if isinstance(layer, nn.ReLU) else layer for layer in encoder.children()]
    for i, layer in enumerate(layers):
        if isinstance(layer, nn.MaxPool2d):  # the same result, with a quarter of the ReLUs
            layers[i - 1], layers[i] = layer, layers[i - 1]
    return nn.Sequential(*layers, head)


def open_device(name: str, precision: str) -> torch.device:
    """Allows TF32 unless `precision` is float32, and lets cuDNN pick its fastest kernels."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision != "float32"
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    return torch.device(name)


def create_autocast(device: torch.device, precision: str) -> torch.autocast:
    """The context of a forward pass, which has an effect only for bf16. CUDA graph capture requires its cache to be off."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16", cache_enabled=False)


def synchronize(result: Tensor) -> None:
    """Returns once the device has done all that came before."""
    result.flatten()[0].item()


def evaluate(job: Experiment, model: nn.Module, device: torch.device) -> Iterator[tuple[float, int]]:
    for x, y in zip(*(torch.from_numpy(array).to(device).split(EVALUATION_BATCH_SIZE) for array in job.test), strict=True):
        outputs = model(x)
        yield float(F.cross_entropy(outputs, y, reduction="sum")), int((outputs.argmax(1) == y).sum())
