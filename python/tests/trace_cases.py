"""Small modules and losses that must trace, each with the shape of one example."""

import math
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn


class Wrapper(nn.Module):
    """A module whose forward pass is `function(self, x)`, with the given submodules and tensors."""

    def __init__(self, function: Callable[..., Any], **members: Any) -> None:
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *args: Tensor, **kwargs: Tensor) -> Any:
        return self.function(self, *args, **kwargs)


def after_linear(function: Callable[[Tensor], Tensor]) -> nn.Module:
    """Return a module that applies function to a linear layer's outputs, of shape [batch, 4, 6]."""
    return Wrapper(lambda m, x: function(m.fc(x)), fc=nn.Linear(6, 6))


def after_convolution(build_layer: Callable[[], Any]) -> nn.Module:
    """Return a module that applies a layer to a convolution's outputs, of shape [batch, 4, 7, 6]."""
    return Wrapper(lambda m, x: m.layer(m.conv(x)), conv=nn.Conv2d(2, 4, 1), layer=build_layer())


def write_through_views(h: Tensor) -> Tensor:
    h = h * 1
    row = h[:, 1]
    h[:, :, 2:4] *= 3
    h.transpose(1, 2)[:, 0] = h[:, 3, :4] + 1
    h.view(-1, 6)[:, ::2] += row.mean()
    h[h > 1] = 0.5
    return h + row.unsqueeze(1).unsqueeze_(1).squeeze(1)


def clamp_without_gradient(h: Tensor) -> Tensor:
    h = h + 1
    with torch.no_grad():
        h.clamp_(min=0.5)
        scale = h.mean()
    h.data.mul_(2)
    return h * scale + h.detach() * h


def attend(m: Any, x: Tensor) -> Tensor:
    q, k, v = m.qkv(x).view(len(x), 4, 3, 2, 3).permute(2, 0, 3, 1, 4)
    scores = (q @ k.transpose(-2, -1) / math.sqrt(3)).masked_fill(m.mask == 0, -math.inf)
    return F.dropout(scores.softmax(-1), 0.2, m.training) @ v


def update_buffers(m: Any, x: Tensor) -> Tensor:
    h = m.fc(x)
    if m.training:
        m.average = 0.9 * m.average + 0.1 * h.detach().mean((0, 1))
        m.count += len(x)
        m.image.lerp_(h.detach()[:, None, :2].mean(0, keepdim=True).expand(1, 3, 2, 6), 0.3)
    return h - m.average * m.scale + m.image.mean()


def build_buffered() -> nn.Module:
    module = Wrapper(update_buffers, fc=nn.Linear(6, 6))
    module.register_buffer("average", torch.ones(6))
    module.register_buffer("count", torch.tensor(0))
    module.register_buffer("image", torch.randn(1, 3, 2, 6))
    module.register_buffer("scale", torch.rand(6), persistent=False)
    return module


def build_tied() -> nn.Module:
    module = nn.Sequential(nn.Embedding(9, 5, padding_idx=0), nn.Linear(5, 5).requires_grad_(False), nn.Linear(5, 9))
    module[2].weight = module[0].weight
    return module


def run_recurrence(m: Any, x: Tensor) -> Tensor:
    outputs, state = m.rnn(x if m.rnn.batch_first else x.transpose(0, 1))
    last = torch.cat(state if isinstance(state, tuple) else [state])
    return outputs.mean(int(m.rnn.batch_first)).sum(1, keepdim=True) + last.transpose(0, 1).flatten(1)


SEQUENCE_FUNCTIONS: dict[str, Callable[[Tensor], Any]] = {
    "activations": lambda h: sum(
        f(h)
        for f in (
            F.relu,
            F.gelu,
            F.silu,
            F.mish,
            F.elu,
            F.selu,
            F.celu,
            F.relu6,
            F.leaky_relu,
            F.softplus,
            F.hardswish,
            F.hardsigmoid,
            F.logsigmoid,
            F.softsign,
            F.tanhshrink,
            torch.erf,
            torch.sin,
            torch.cos,
        )
    ),
    "rounding": lambda h: (
        h * ((h * 3).floor() + (h * 3).ceil() + (h * 3).round() + (h * 3).long() % 3 + h.sign() + (h * 3).trunc())
    ),
    "powers": lambda h: h**3 + 2**h + h.abs() ** h + (h * h + 1).rsqrt() + h.expm1() + h.abs().log1p() + 1 / (h + 9),
    "comparisons": lambda h: torch.where(((h > 0) & (h <= 0.5)) | ~(h >= -0.5) ^ (h != 0) ^ h.isnan(), h, torch.min(h, -h)).clamp(
        -0.3, 0.4
    ),
    "extrema": lambda h: h.max(1)[0] + h.min(1).values + h.amax(1) + h.argmin(1) + torch.max(h[:, 0], h[:, 1]) + h.max(),
    "moments": lambda h: h.var(1) + h.std(1, unbiased=False) + h.logsumexp(1) + h.norm(1, 1) + h.norm(dim=1) + h.var(),
    "softmax": lambda h: h.softmax(1) + h.log_softmax(-1) + F.normalize(h, dim=2) + h.cumsum(1),
    "movement": lambda h: h.flip(1).roll(2, 2).tril() + h[:, :2, 1::2].repeat(1, 2, 2) + F.pad(h, (2, -2), value=1.5),
    "splitting": lambda h: torch.stack([*h.chunk(2, 1), F.glu(h, 1), h.split([1, 2, 1], 1)[1]], 2).unbind(1)[1],
    "indexing": lambda h: h[:, [2, -1]].sum(1) + h[torch.arange(len(h)), h[..., 0].argmax(1)] + h[:, [0, 1], [3, 2]][:, :1],
    "scatter": lambda h: h.scatter(2, h.argmax(2, True), 0.0) + h.scatter_add(1, h.argmin(1, True), h[:, :1] * 2),
    "products": lambda h: (
        torch.einsum("bik,bjk->bij", h, h) + torch.cdist(h, h + 1) + (h @ h[0 * len(h) :].mean((0, 1)))[..., None]
    ),
    "batch_axis": lambda h: torch.cat([h, h * h]).softmax(0).chunk(2)[1] / len(h) + h.flip(0) * (len(h) - 1),
    "random": lambda h: h * torch.rand_like(h) + torch.randn(len(h), 1, 6) + torch.distributions.Normal(h, 1.0).rsample(),
    "sorting": lambda h: h.sort(2).values + h.topk(2, 1)[0].mean(1, True) + h[h[:, 0, 0].argsort()] * h.argsort(1),
    "windows": lambda h: h.unfold(2, 3, 2).sum(-1) + F.unfold(h[:, None], 2).mean(2)[..., None],
    "views": write_through_views,
    "no_grad": clamp_without_gradient,
    "rms_norm": lambda h: h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6) + F.rms_norm(h, (4, 6)),
    "gelu": lambda h: 0.5 * h * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (h + 0.044715 * torch.pow(h, 3.0)))),
}

IMAGE_LAYERS: dict[str, Callable[[], Any]] = {
    "convolution": lambda: nn.Sequential(
        nn.Conv2d(4, 6, 3, 2, 2, 2, groups=2), nn.Conv2d(6, 2, 3, padding="same", padding_mode="reflect")
    ),
    "transposed": lambda: nn.ConvTranspose2d(4, 2, 3, 2, 1, 1),
    "pools": lambda: nn.Sequential(nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.AvgPool2d(2, 1, 1, count_include_pad=False)),
    "adaptive": lambda: nn.Sequential(nn.AdaptiveMaxPool2d((5, 4)), nn.AdaptiveAvgPool2d(3), nn.AdaptiveAvgPool2d(1)),
    "channels_last": lambda: lambda h: F.adaptive_avg_pool2d(h.contiguous(memory_format=torch.channels_last), 1),
    "resize": lambda: nn.Sequential(
        nn.Upsample(scale_factor=1.5),
        nn.UpsamplingBilinear2d(8),
        nn.Upsample(9, mode="bicubic"),
        nn.Upsample(4, mode="nearest-exact"),
    ),
    "norms": lambda: nn.Sequential(
        nn.BatchNorm2d(4), nn.PReLU(4), nn.GroupNorm(2, 4), nn.Tanh(), nn.InstanceNorm2d(4, affine=True)
    ),
    "dropout": lambda: nn.Sequential(nn.Dropout(0.3), nn.Dropout2d(0.2), nn.ReLU(inplace=True), nn.PixelShuffle(2)),
    "one_axis": lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 3, 3), nn.MaxPool1d(2), nn.AdaptiveAvgPool1d(3)),
    "three_axes": lambda: nn.Sequential(nn.Unflatten(1, (1, 4)), nn.Conv3d(1, 2, 2), nn.BatchNorm3d(2), nn.MaxPool3d(2)),
}

SEQUENCE_MODULES: dict[str, Callable[[], nn.Module]] = {
    "lstm": lambda: Wrapper(run_recurrence, rnn=nn.LSTM(6, 3, 2, bidirectional=True, dropout=0.1)),
    "gru": lambda: Wrapper(run_recurrence, rnn=nn.GRU(6, 3, bias=False, batch_first=True, bidirectional=True)),
    "rnn": lambda: Wrapper(run_recurrence, rnn=nn.RNN(6, 3)),
    "initial_state": lambda: Wrapper(lambda m, x: m.rnn(x, m.rnn(x)[1])[0], rnn=nn.LSTM(6, 3, batch_first=True)),
    "multihead": lambda: Wrapper(lambda m, x: m.attention(x, x, x)[0], attention=nn.MultiheadAttention(6, 2, batch_first=True)),
    "encoder": lambda: Wrapper(
        lambda m, x: m.encoder(x, src_key_padding_mask=(x[..., 0] > 0.5) & (torch.arange(4) > 0)),
        encoder=nn.TransformerEncoder(nn.TransformerEncoderLayer(6, 2, 8, batch_first=True), 2),
    ),
    "attention": lambda: Wrapper(attend, qkv=nn.Linear(6, 18), mask=torch.ones(4, 4).tril()),
    "buffers": build_buffered,
    "repeated_batch_norm": lambda: Wrapper(lambda m, x: m.norm(m.norm(x).tanh()), norm=nn.BatchNorm1d(4)),
    "weight_norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(6, 2)),
    "features_and_logits": lambda: Wrapper(lambda m, x: (h := m.a(x), m.b(h)), a=nn.Linear(6, 5), b=nn.Linear(5, 2)),
}

# Functions of logits z, [batch, 4], and labels y.
CRITERIA: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cross_entropy": lambda z, y: (
        F.cross_entropy(z, y, torch.arange(1.0, 5), ignore_index=3) + F.cross_entropy(z, y, reduction="sum")
    ),
    "smoothing": lambda z, y: F.cross_entropy(z, y, label_smoothing=0.1) + F.cross_entropy(z, z.softmax(1).flip(1)),
    "nll": lambda z, y: F.nll_loss(z.log_softmax(1), y) - z.log_softmax(1)[range(len(y)), y].mean(),
    "kl_div": lambda z, y: F.kl_div(z.log_softmax(1), F.one_hot(y, 4) * 0.9, reduction="batchmean"),
    "binary": lambda z, y: (
        F.binary_cross_entropy(z.sigmoid(), F.one_hot(y, 4).float())
        + F.binary_cross_entropy_with_logits(z, F.one_hot(y, 4).float(), pos_weight=torch.arange(4.0))
    ),
    "regression": lambda z, y: (
        sum(f(z[:, 0], y.float()) for f in (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss, F.poisson_nll_loss))
        + F.gaussian_nll_loss(z[:, 0], y.float(), z[:, 1].exp())
    ),
    "margins": lambda z, y: (
        F.margin_ranking_loss(z[:, 0], z[:, 1], y % 2 * 2 - 1)
        + F.triplet_margin_loss(z, z * 2, z.flip(1))
        + F.cosine_embedding_loss(z, z.exp(), y % 2 * 2 - 1)
        + F.hinge_embedding_loss(z[:, 0], y % 2 * 2 - 1)
    ),
    "contrastive": lambda z, y: (
        F.cross_entropy(z @ z.T.exp(), torch.arange(len(z)))
        + ((y[:, None] == y) * (1 - torch.eye(len(z))) * F.cosine_similarity(z[:, None], z, dim=2)).mean()
        + (z @ z.T).diag().mean()
    ),
    "index_add": lambda z, y: torch.zeros(4, 4).index_add(0, y, z).square().sum(),
    "index_put": lambda z, y: (z * z.new_zeros(z.shape).index_put_((torch.arange(len(z)), y), z[:, 0])).sum(),
}


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.sign()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return gradients[0]


def count_calls(m: Any, x: Tensor) -> Tensor:
    m.call_count += 1
    return m.fc(x) * (1 if m.call_count < 1000 else 2)


def remember_output(m: Any, x: Tensor) -> Tensor:
    h = m.fc(x) + m.last
    m.last = h.detach().mean(0)
    return h


def initialize_from_data(m: Any, x: Tensor) -> Tensor:
    m.center = x.mean(0) if m.center is None else m.center
    return m.fc(x - m.center)


def scale_gradient(h: Tensor) -> Tensor:
    if h.requires_grad:
        h.register_hook(lambda gradient: gradient * 1.001)
    return h


def catch_errors(h: Tensor) -> Tensor:
    try:
        return h * h.mean().item()
    except Exception:
        return h


# The text that must name the cause, and a module that cannot be traced.
UNTRACEABLE_MODULES: list[tuple[str, Callable[[], nn.Module]]] = [
    ("is_nonzero", lambda: after_linear(lambda h: h if h.sum() < 1e9 else -h)),
    ("item", lambda: after_linear(catch_errors)),
    ("numpy", lambda: after_linear(lambda h: h + torch.from_numpy(h.detach().numpy()))),
    ("tolist", lambda: after_linear(lambda h: h + max(h[0, 0].tolist()))),
    ("tensor", lambda: Wrapper(lambda m, x: x * m.w + torch.tensor([m.w.detach().sum()]), w=nn.Parameter(torch.ones(6)))),
    ("`random`", lambda: after_linear(lambda h: h if random.random() < 2 else -h)),
    ("`numpy.random`", lambda: after_linear(lambda h: h * (np.random.rand() < 2))),
    (
        "`generator`",
        lambda: Wrapper(
            lambda m, x: m.fc(x) * m.generator.integers(1, 2 + 1), fc=nn.Linear(6, 6), generator=np.random.default_rng(0)
        ),
    ),
    ("`call_count`", lambda: Wrapper(count_calls, fc=nn.Linear(6, 6), call_count=0)),
    ("Python state", lambda: Wrapper(remember_output, fc=nn.Linear(6, 6), last=0)),
    ("Python state", lambda: Wrapper(initialize_from_data, fc=nn.Linear(6, 6), center=None)),
    ("batch of 2", lambda: after_linear(lambda h: h.view(7, 24))),
    ("batch of 7", lambda: after_linear(lambda h: h * 2 if len(h) > 6 else h)),
    ("batch of 1", lambda: after_linear(lambda h: h * 2 if len(h) > 1 else h)),
    ("slice", lambda: after_linear(lambda h: h + h[1:].mean(0))),
    ("StraightThrough", lambda: after_linear(StraightThrough.apply)),
    ("register_hook", lambda: after_linear(scale_gradient)),
    ("float64", lambda: after_linear(lambda h: h.double().exp().float())),
    ("lstm: .*proj_size", lambda: nn.LSTM(6, 3, batch_first=True, proj_size=2)),
    ("cumprod", lambda: after_linear(lambda h: h.cumprod(1))),
    ("index", lambda: after_linear(lambda h: h + h[h > 0].mean())),
    ("randperm", lambda: after_linear(lambda h: h + 0 * h[torch.randperm(len(h))])),
    ("num_batches_tracked", lambda: nn.BatchNorm1d(4, momentum=None)),
    ("modifies w", lambda: Wrapper(lambda m, x: x * m.w.data.clamp_(0, 0.5) * m.w, w=nn.Parameter(torch.ones(6)))),
]


def list_traceable_cases() -> dict[str, Callable[[], dict[str, Any]]]:
    """Return, by name, functions that build the arguments of trace_model."""

    def create_case(build: Callable[[], nn.Module], shape: tuple[int, ...], criterion: Any = None) -> Any:
        def build_arguments() -> dict[str, Any]:
            torch.manual_seed(0)
            x = torch.randn(8, *shape) if shape else torch.randint(9, (8, 4))
            loss = criterion and (lambda model, x, y: criterion(model(x), y))
            return {"module": build(), "x": x, "y": torch.arange(8) % 4, "batch_size": 7, "loss": loss}

        return build_arguments

    return {
        **{name: create_case(partial(after_linear, f), (4, 6)) for name, f in SEQUENCE_FUNCTIONS.items()},
        **{name: create_case(partial(after_convolution, f), (2, 7, 6)) for name, f in IMAGE_LAYERS.items()},
        **{name: create_case(build, (4, 6)) for name, build in SEQUENCE_MODULES.items()},
        **{name: create_case(partial(nn.Linear, 6, 4), (6,), f) for name, f in CRITERIA.items()},
        "tied": create_case(build_tied, ()),
        "mlp": create_case(build_mlp, (6,)),
    }


def build_mlp() -> nn.Module:
    """Return a module with a head of several layers, a bypassed layer and an unused one."""
    return Wrapper(
        lambda m, x: m.head(m.dropout(m.stem(x) + m.branch(x))),
        stem=nn.Linear(6, 5),
        branch=nn.Linear(6, 5),
        unused=nn.Linear(1, 1),
        dropout=nn.Dropout(0.25),
        head=nn.Sequential(nn.Linear(5, 5), nn.BatchNorm1d(5), nn.Linear(5, 4)),
    )


def distill(model: nn.Module, x: Tensor, y: Tensor, teacher: nn.Module, alpha: float, mu: float, targets: Tensor) -> Tensor:
    """A loss with a frozen module, numbers, a tensor and two forward passes."""
    z = model(x)
    loss = F.cross_entropy(z, y) + alpha**2 * F.kl_div((z / alpha).log_softmax(1), teacher(x).softmax(1), reduction="batchmean")
    if mu > 0:
        loss = loss + mu / 2 * sum((p - q).square().sum() for p, q in zip(model.parameters(), teacher.parameters(), strict=True))
    return loss + F.mse_loss(model(x * 2), targets[y])
