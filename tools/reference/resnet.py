"""ResNet-18 (He et al. 2016) with torchvision's tensor names, at any width."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

Norm = Callable[[int], nn.Module]


class BatchNorm(nn.BatchNorm2d):
    """PyTorch's, but for the batch that it rejects: one value per channel has no variance.

    The layer then normalizes with its running statistics, and leaves them and its counter unchanged.
    """

    def forward(self, x: Tensor) -> Tensor:
        if x.numel() == self.num_features:
            return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        return super().forward(x)


def _conv(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return conv


class _Block(nn.Module):
    def __init__(self, inputs: int, stride: int, norm: Norm) -> None:
        super().__init__()
        outputs = inputs * stride
        self.conv1, self.bn1 = _conv(inputs, outputs, 3, stride), norm(outputs)
        self.conv2, self.bn2 = _conv(outputs, outputs, 3, 1), norm(outputs)
        self.downsample = nn.Sequential(_conv(inputs, outputs, 1, stride), norm(outputs)) if stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return y.add_(self.downsample(x) if self.downsample else x).relu_()


def resnet18(channels: int, norm: str, groups: int, width: int) -> nn.Module:
    """The encoder, which gives 8 * width features."""
    norms: dict[str, Norm] = {"batch": BatchNorm, "group": partial(nn.GroupNorm, groups)}
    if norm not in norms:
        raise ValueError(f"model.norm: one of {', '.join(norms)}")
    layers = OrderedDict(
        conv1=_conv(channels, width, 7, 2), bn1=norms[norm](width), relu=nn.ReLU(True), maxpool=nn.MaxPool2d(3, 2, 1))
    for index, stride in enumerate((1, 2, 2, 2), 1):
        layers[f"layer{index}"] = nn.Sequential(_Block(width, stride, norms[norm]), _Block(width * stride, 1, norms[norm]))
        width *= stride
    layers.update(avgpool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten())
    return nn.Sequential(layers)
