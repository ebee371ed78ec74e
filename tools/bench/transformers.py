"""The transformer workloads: torchvision's vision transformer, and a text classifier of PyTorch's encoder layers."""

import torch
from torch import Tensor, nn
from torchvision.models import VisionTransformer

from .network import Network, Size


def build_vit(size: Size) -> Network:
    image, patch, depth, heads, width, step_count = {"small": (32, 4, 4, 4, 128, 8), "large": (96, 8, 6, 6, 384, 1)}[size]
    module = VisionTransformer(image, patch, depth, heads, width, 4 * width, num_classes=10)
    nn.init.normal_(module.heads.head.weight, std=0.02)  # torchvision's zeros would give the encoder no gradient at first
    return Network(module, (3, image, image), class_count=10, batch_size=16 if size == "small" else 8, step_count=step_count)


class TextTransformer(nn.Module):
    """Classifies the mean of all tokens, so no row of any block can be skipped."""

    def __init__(self, vocabulary_size: int, length: int, depth: int, heads: int, width: int) -> None:
        super().__init__()
        self.embed, self.position = nn.Embedding(vocabulary_size, width), nn.Parameter(0.02 * torch.randn(1, length, width))
        layer = nn.TransformerEncoderLayer(width, heads, 4 * width, dropout=0, activation="gelu", batch_first=True)
        self.encoder, self.head = nn.TransformerEncoder(layer, depth, enable_nested_tensor=False), nn.Linear(width, 4)

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.head(self.encoder(self.embed(tokens) + self.position).mean(1))
        return logits


def build_text_transformer(size: Size) -> Network:
    vocabulary_size, length, depth, heads, width, step_count = {
        "small": (5000, 64, 2, 4, 128, 16),
        "large": (20000, 256, 4, 4, 256, 2),
    }[size]
    module = TextTransformer(vocabulary_size, length, depth, heads, width)
    batch_size = 16 if size == "small" else 8
    return Network(
        module, (length,), class_count=4, batch_size=batch_size, step_count=step_count, vocabulary_size=vocabulary_size
    )
