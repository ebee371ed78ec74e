"""The built-in models. Each is an `encoder` and a linear `head`."""

import math
from collections import OrderedDict
from collections.abc import Sequence

from torch import Tensor, nn

from .config import Options, with_defaults
from .resnet import resnet18


class Model(nn.Module):
    def __init__(self, encoder: nn.Module, features: int, outputs: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = nn.Linear(features, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.encoder(x))


class _LastStep(nn.Module):
    def __init__(self, vocab: int, embed: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocab, embed)
        self.lstm = nn.LSTM(embed, hidden, layers, batch_first=True)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.lstm(self.embed(tokens))[0][:, -1]


def _dense(layers: OrderedDict[str, nn.Module], width: int, hidden: Sequence[int], outputs: int) -> Model:
    layers["flatten"] = nn.Flatten()
    for index, following in enumerate(hidden, 1):
        layers[f"fc{index}"] = nn.Linear(width, following)
        layers[f"fc{index}_relu"] = nn.ReLU()
        width = following
    return Model(nn.Sequential(layers), width, outputs)


def _cnn(shape: Sequence[int], outputs: int, channels: Sequence[int], kernel: int, hidden: int) -> Model:
    depth, height, width = shape
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for index, following in enumerate(channels, 1):
        layers[f"conv{index}"] = nn.Conv2d(depth, following, kernel)
        layers[f"conv{index}_relu"] = nn.ReLU()
        layers[f"conv{index}_pool"] = nn.MaxPool2d(2)  # an odd last row or column is dropped
        depth, height, width = following, (height - kernel + 1) // 2, (width - kernel + 1) // 2
    return _dense(layers, depth * height * width, [hidden], outputs)


_DEFAULTS: dict[str, Options] = {
    "linear": {},
    "mlp": {"hidden": [200, 200]},
    "cnn": {"channels": [32, 64], "kernel": 5, "hidden": 512},
    "lstm": {"vocab": None, "embed": 8, "hidden": 256, "layers": 2},
    "resnet18": {"norm": "batch", "groups": 2, "width": 64},
}


def build_model(section: Options, shape: Sequence[int], outputs: int) -> Model:
    name = section["name"]
    if name not in _DEFAULTS:
        raise ValueError(f"model.name: the reference has {', '.join(_DEFAULTS)}")
    given = {key: value for key, value in section.items() if key not in ("name", "init", "classes")}
    options = with_defaults("model", given, _DEFAULTS[name])
    if name == "cnn":
        return _cnn(shape, outputs, **options)
    if name == "resnet18":
        return Model(resnet18(shape[0], **options), 8 * options["width"], outputs)
    if name == "lstm":
        return Model(_LastStep(**options), options["hidden"], outputs)
    return _dense(OrderedDict(), math.prod(shape), options.get("hidden", []), outputs)
