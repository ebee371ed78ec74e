"""The benchmark's experiments. `prepare.py`, `prepare_network.py` or the module that `writer` names says what each key means."""

from typing import Any

Spec = dict[str, Any]

_CNN: Spec = {
    "data": "images", "clients": 100, "side": 28, "depth": 1, "model": {"name": "cnn"}, "batch": 10, "lr": 0.005, "cohort": 10,
}
_MLP = _CNN | {"model": {"name": "mlp"}, "lr": 0.02}
_LINEAR: Spec = {
    "data": "vectors", "clients": 100, "width": 60, "model": {"name": "linear"}, "batch": 10, "lr": 0.01, "cohort": 10,
}
_LSTM: Spec = {
    "data": "tokens", "clients": 20, "length": 80, "model": {"name": "lstm", "vocab": 80}, "batch": 10, "lr": 0.3, "cohort": 8,
}
_RESNET: Spec = _CNN | {
    "clients": 500, "side": 32, "depth": 3, "model": {"name": "resnet18", "norm": "group"}, "batch": 20, "lr": 0.002,
}
_APFL = {"algorithm": {"name": "apfl", "alpha": 0.5}}

STANDARD: dict[str, Spec] = {
    "cnn": _CNN | {"rounds": 4},
    "apfl": _CNN | _APFL | {"rounds": 2},
    "mlp": _MLP | {"rounds": 80},
    "linear": _LINEAR | {"rounds": 4000},
    "lstm": _LSTM | {"rounds": 2},
    "resnet18": _RESNET | {"rounds": 2},
}

_NETWORK_FAMILIES: dict[str, Spec] = {
    "vit": {"network": "transformers.build_vit", "channels_last": True},
    "text-transformer": {"network": "transformers.build_text_transformer"},
    "convnext": {"network": "convnets.build_convnext", "channels_last": True},
    "conv1d": {"network": "convnets.build_conv1d"},
    "unet": {"network": "convnets.build_unet", "channels_last": True},
    "unet3d": {"network": "convnets.build_unet3d", "channels_last": True},
    "mobilenetv2": {"network": "convnets.build_mobilenetv2", "channels_last": True},
}

# PyTorch modules, which Starling trains from their ONNX exports. With `channels_last`, PyTorch is timed in that layout too.
NETWORKS: dict[str, Spec] = {
    f"{name}-{size}": family | {"size": size, "clients": 4, "cohort": 4, "rounds": 1}
    for name, family in _NETWORK_FAMILIES.items()
    for size in ("small", "large")
}

# On a GPU every client trains in every round, so that all rounds after the first are the same work.
_ALL = {"clients": 100, "cohort": 100, "drawn": True, "examples": 70_000}

_VIT = {"name": "vit", "patch": 4, "hidden": 192, "layers": 6, "heads": 3}  # Starling's defaults

GPU: dict[str, Spec] = {
    "mlp": _MLP | _ALL | {"rounds": 4},
    "cnn": _CNN | _ALL | {"rounds": 3},
    "resnet18": _RESNET | _ALL | {"examples": 14_000, "rounds": 3},
    "vit": _RESNET | _ALL | {"model": _VIT, "examples": 14_000, "rounds": 3},
    "lora": {
        "writer": "prepare_lora", "config": {}, "rank": 8, "clients": 20, "cohort": 20, "texts": [40, 400], "test_rows": 20,
        "batch": 16, "optimizer": {"name": "adam"}, "lr": 0.0001, "rounds": 3,
    },
    "lenet": {"writer": "lenet", "clients": 100},
}

_TRIAL = {"clients": 4, "cohort": 4, "examples": 120, "rounds": 2}
_TINY_ROBERTA = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 4000}

# The same, small enough for a CPU.
GPU_TRIAL: dict[str, Spec] = {name: spec | _TRIAL for name, spec in GPU.items()}
GPU_TRIAL["resnet18"] |= {"model": _RESNET["model"] | {"width": 8}, "lr": 0.0001}
GPU_TRIAL["vit"] |= {"model": _VIT | {"patch": 8, "hidden": 12, "layers": 2}, "lr": 0.1}
GPU_TRIAL["lora"] |= {"config": _TINY_ROBERTA | {"initializer_range": 0.2}, "texts": [10, 60], "lr": 0.01}
GPU_TRIAL["lenet"] |= {"clients": 2}

# Shapes and options that the standard suite lacks. Each keeps its peer busy for a second or two.
_FEW = {"clients": 8, "examples": 8000, "cohort": 4}
_cnn, _mlp, _linear = _CNN | _FEW | {"rounds": 1}, _MLP | _FEW | {"rounds": 20}, _LINEAR | {"rounds": 1000}
_lstm, _resnet = _LSTM | {"cohort": 4, "rounds": 1}, _RESNET | _FEW | {"examples": 1000, "rounds": 1}
_MOMENTUM = {"optimizer": {"momentum": 0.9}, "lr": 0.001}
_ADAM = {"optimizer": {"name": "adam"}, "lr": 0.0001}
_EVALUATION = {"timed": "eval", "steps": 1, "test_rows": 250}
_TINY = {"clients": 1000, "rows": 4, "cohort": 100}

WIDE: dict[str, Spec] = {
    "cnn-batch-1": _cnn | {"batch": 1, "lr": 0.001, "examples": 3000},
    "cnn-batch-32": _cnn | {"batch": 32},
    "cnn-batch-512": _cnn | {"batch": 512, "rounds": 2},
    "cnn-whole-sets": _cnn | {"batch": 0, "rounds": 2},
    "cnn-3-channels": _cnn | {"depth": 3, "side": 32},
    "cnn-6-channels": _cnn | {"depth": 6, "lr": 0.002},
    "cnn-100-channels": _cnn | {"depth": 100, "side": 16, "examples": 2000, "rounds": 2, "lr": 0.0005},
    "cnn-odd-widths": _cnn | {"side": 27, "model": {"name": "cnn", "channels": [13, 37], "kernel": 3, "hidden": 101}},
    "lenet-colour": _cnn | {"depth": 3, "side": 32, "model": {"name": "cnn", "channels": [6, 16], "hidden": 120}, "rounds": 4},
    "cnn-momentum": _cnn | _MOMENTUM,
    "cnn-adam": _cnn | _ADAM,
    "cnn-clipping": _cnn | {"clip": 1.0},
    "cnn-evaluation": _cnn | _EVALUATION | {"rounds": 6},
    "cnn-tiny-clients": _cnn | _TINY | {"rounds": 4},
    "cnn-huge-client": _cnn | {"giant": 0.9, "cohort": 8, "examples": 4000},
    "mlp-batch-1": _mlp | {"batch": 1, "lr": 0.002, "rounds": 4},
    "mlp-batch-32": _mlp | {"batch": 32},
    "mlp-batch-512": _mlp | {"batch": 512},
    "mlp-whole-sets": _mlp | {"batch": 0},
    "mlp-odd-widths": _mlp | {"side": 27, "model": {"name": "mlp", "hidden": [131, 67]}},
    "mlp-three-layers": _mlp | {"batch": 128, "model": {"name": "mlp", "hidden": [500, 330, 70]}},
    "mlp-momentum": _mlp | _MOMENTUM,
    "mlp-adam": _mlp | _ADAM | {"rounds": 10},
    "mlp-clipping": _mlp | {"clip": 1.0},
    "mlp-apfl": _mlp | _APFL | {"rounds": 5},
    "mlp-evaluation": _mlp | _EVALUATION | {"rounds": 150},
    "mlp-tiny-clients": _mlp | _TINY | {"rounds": 40},
    "mlp-huge-client": _mlp | {"giant": 0.9, "cohort": 8, "rounds": 10},
    "linear-batch-1": _linear | {"batch": 1, "lr": 0.001, "rounds": 500},
    "linear-whole-sets": _linear | {"batch": 0},
    "linear-odd-width": _linear | {"width": 123},
    "linear-tiny-clients": _linear | _TINY,
    "lstm-batch-1": _lstm | {"batch": 1, "lr": 0.03, "length": 20},
    "lstm-batch-32": _lstm | {"batch": 32},
    "lstm-odd-widths": _lstm | {"model": {"name": "lstm", "vocab": 53, "embed": 11, "hidden": 75, "layers": 1}, "rounds": 8},
    "lstm-evaluation": _lstm | _EVALUATION | {"rounds": 2},
    "resnet18-batch-norm": _resnet | {"model": {"name": "resnet18", "norm": "batch"}, "batch": 0, "rounds": 2},
    "resnet18-momentum": _resnet | _MOMENTUM | {"lr": 0.0002},
    "resnet18-evaluation": _resnet | _EVALUATION | {"rounds": 6},
}
