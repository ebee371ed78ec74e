"""PyTorch equivalents of the built-in feedforward models, on which a Python loss is traced."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence

from torch import Tensor, nn

BUILTIN_NAMES = ("linear", "mlp", "cnn")


class BuiltinModel(nn.Module):
    """The model whose tensors have the given names and shapes."""

    def __init__(self, shapes: Mapping[str, Sequence[int]]) -> None:
        super().__init__()
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        for name, shape in shapes.items():
            if not (name.startswith("encoder.") and name.endswith(".weight")):
                continue
            layer = name.split(".")[1]
            if len(shape) == 4:
                layers[layer] = nn.Conv2d(shape[1], shape[0], shape[2])
                layers[f"{layer}_output"] = nn.Sequential(nn.ReLU(), nn.MaxPool2d(2))
            else:
                layers.setdefault("flatten", nn.Flatten())
                layers[layer] = nn.Linear(shape[1], shape[0])
                layers[f"{layer}_output"] = nn.ReLU()
        layers.setdefault("flatten", nn.Flatten())
        self.encoder = nn.Sequential(layers)
        self.head = nn.Linear(shapes["head.weight"][1], shapes["head.weight"][0])

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.encoder(x))
