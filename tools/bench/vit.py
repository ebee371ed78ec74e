"""Starling's `vit` in PyTorch, with the same tensor names and `scaled_dot_product_attention`."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reference.models import Model

from .workloads import Spec

LAYER_NORM_EPSILON = 1e-6


class SelfAttention(nn.MultiheadAttention):
    """Inherits the parameters, and omits the transpositions and copies of the base class's `forward`."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        projected = F.linear(x, self.in_proj_weight, self.in_proj_bias).unflatten(2, (3, self.num_heads, -1))
        query, key, value = (part.transpose(1, 2) for part in projected.unbind(2))
        return self.out_proj(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))


class EncoderBlock(nn.Module):
    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.ln_1, self.ln_2 = nn.LayerNorm(width, LAYER_NORM_EPSILON), nn.LayerNorm(width, LAYER_NORM_EPSILON)
        self.self_attention = SelfAttention(width, head_count)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Identity(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.self_attention(self.ln_1(x))
        return x + self.mlp(self.ln_2(x))


class TokenEncoder(nn.Module):
    """Returns the features of the class token."""

    def __init__(self, token_count: int, width: int, layer_count: int, head_count: int) -> None:
        super().__init__()
        self.pos_embedding = nn.Parameter(0.02 * torch.randn(1, token_count, width))
        blocks = ((f"encoder_layer_{index}", EncoderBlock(width, head_count)) for index in range(layer_count))
        self.layers, self.ln = nn.Sequential(OrderedDict(blocks)), nn.LayerNorm(width, LAYER_NORM_EPSILON)

    def forward(self, x: Tensor) -> Tensor:
        return self.ln(self.layers(x + self.pos_embedding)[:, 0])


class ImageEncoder(nn.Module):
    def __init__(self, shape: Sequence[int], patch_size: int, width: int, layer_count: int, head_count: int) -> None:
        super().__init__()
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))
        self.conv_proj = nn.Conv2d(shape[0], width, patch_size, patch_size)
        self.encoder = TokenEncoder(1 + shape[1] * shape[2] // patch_size**2, width, layer_count, head_count)

    def forward(self, images: Tensor) -> Tensor:
        patches = self.conv_proj(images).flatten(2).transpose(1, 2)
        return self.encoder(torch.cat([self.class_token.expand(images.shape[0], -1, -1), patches], 1))


def build_vit(section: Spec, shape: Sequence[int], output_count: int) -> Model:
    """`section` is the experiment's `model`, and must give `patch`, `hidden`, `layers` and `heads`."""
    encoder = ImageEncoder(shape, section["patch"], section["hidden"], section["layers"], section["heads"])
    return Model(encoder, section["hidden"], output_count)
