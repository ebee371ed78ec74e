"""Convolutional benchmark networks: ConvNeXt, a dilated 1-D network, U-Nets and MobileNetV2."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torchvision.models import MobileNetV2
from torchvision.models.convnext import CNBlockConfig, ConvNeXt

from .network import Network, Size


def build_convnext(size: Size) -> Network:
    """torchvision's ConvNeXt. The large one has the widths of ConvNeXt-Tiny."""
    widths, depths = ([48, 96, 192], [2, 2, 2]) if size == "small" else ([96, 192, 384], [2, 2, 4])
    side, step_count = (32, 16) if size == "small" else (64, 3)
    stages = [CNBlockConfig(*stage) for stage in zip(widths, [*widths[1:], None], depths, strict=True)]
    return Network(ConvNeXt(stages, layer_scale=0.1, num_classes=10), (3, side, side), 10, 16, step_count)


class DilatedBlock(nn.Module):
    def __init__(self, width: int, kernel_size: int, dilation: int) -> None:
        super().__init__()
        conv = nn.Conv1d(width, width, kernel_size, padding=dilation * (kernel_size // 2), dilation=dilation)
        self.layers = nn.Sequential(conv, nn.BatchNorm1d(width), nn.ReLU())

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


def build_conv1d(size: Size) -> Network:
    """Residual blocks whose dilation doubles, on a signal with 12 channels, as an ECG has."""
    width, kernel_size, depth, length, step_count = (32, 3, 4, 256, 80) if size == "small" else (96, 5, 6, 1000, 3)
    blocks = [DilatedBlock(width, kernel_size, 2**i) for i in range(depth)]
    stem = [nn.Conv1d(12, width, 7, padding=3), nn.ReLU()]
    module = nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(width, 5))
    return Network(module, (12, length), 5, 16, step_count)


class UNet(nn.Module):
    def __init__(self, rank: int, widths: list[int], class_count: int) -> None:
        super().__init__()
        names = "Conv", "ConvTranspose", "BatchNorm", "MaxPool"
        conv, transposed, norm, pool = (getattr(nn, f"{name}{rank}d") for name in names)

        def build_block(inputs: int, width: int) -> nn.Module:
            first = [conv(inputs, width, 3, padding=1, bias=False), norm(width), nn.ReLU(inplace=True)]
            return nn.Sequential(*first, conv(width, width, 3, padding=1, bias=False), norm(width), nn.ReLU(inplace=True))

        self.pool = pool(2)
        self.down = nn.ModuleList(build_block(*pair) for pair in pairwise([1, *widths]))
        self.upsample = nn.ModuleList(transposed(*pair, 2, stride=2) for pair in pairwise(widths[::-1]))
        self.up = nn.ModuleList(build_block(2 * width, width) for width in widths[-2::-1])
        self.head = conv(widths[0], class_count, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(block(self.pool(skips[-1]) if skips else x))
        x = skips.pop()
        for upsample, block in zip(self.upsample, self.up, strict=True):
            x = block(torch.cat([skips.pop(), upsample(x)], 1))
        return self.head(x)


def build_unet(size: Size) -> Network:
    widths, side, batch_size, step_count = ([16, 32, 64], 64, 8, 10) if size == "small" else ([32, 64, 128, 256], 128, 4, 2)
    return Network(UNet(2, widths, 3), (1, side, side), 3, batch_size, step_count, label_shape=(side,) * 2)


def build_unet3d(size: Size) -> Network:
    widths, side, step_count = ([8, 16, 32], 16, 16) if size == "small" else ([16, 32, 64], 32, 4)
    return Network(UNet(3, widths, 3), (1, side, side, side), 3, 2, step_count, label_shape=(side,) * 3)


def build_mobilenetv2(size: Size) -> Network:
    side, step_count = (32, 10) if size == "small" else (96, 4)
    return Network(MobileNetV2(num_classes=10, dropout=0), (3, side, side), 10, 16, step_count)
