# Written by `go generate .` from the source code.
"""Type hints for the sections of an experiment. Go validates them; see docs/reference/configuration.md."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict


Layer = TypedDict("Layer", {
    "name": Literal["adaptive-avg-pool", "adaptive-max-pool", "attention", "avg-pool", "batch-norm", "channel-dropout", "conv", "conv-transpose", "dropout", "embedding", "first-step", "flatten", "gelu", "global-avg-pool", "global-max-pool", "group-norm", "gru", "head", "image-to-sequence", "instance-norm", "last-step", "layer-norm", "leaky-relu", "linear", "lstm", "max-pool", "positional-embedding", "relu", "relu6", "residual", "rms-norm", "sigmoid", "silu", "stochastic-depth", "tanh", "transformer", "upsample"],
    "adaptive-avg-pool": int,
    "adaptive-max-pool": int,
    "attention": int,
    "causal": bool,
    "dropout": float,
    "avg-pool": int,
    "stride": int,
    "padding": int,
    "ceil_mode": bool,
    "count_include_pad": bool,
    "channel-dropout": float,
    "conv": int,
    "kernel": int,
    "padding_mode": Literal["zeros", "reflect", "replicate", "circular"],
    "dilation": int,
    "groups": int,
    "bias": bool,
    "conv-transpose": int,
    "output_padding": int,
    "embedding": int,
    "vocab": int,
    "group-norm": int,
    "gru": int,
    "layers": int,
    "leaky-relu": float,
    "linear": int,
    "lstm": int,
    "max-pool": int,
    "positional-embedding": int,
    "residual": Sequence[Any],
    "shortcut": Sequence[Any],
    "stochastic-depth": float,
    "transformer": int,
    "hidden": int,
    "activation": Literal["relu", "gelu", "silu"],
    "norm_first": bool,
    "upsample": float,
    "size": int,
    "mode": Literal["nearest", "nearest-exact", "linear", "cubic"],
    "align_corners": bool,
}, total=False)


class ModelsLora(TypedDict, total=False):
    """Freeze the model, and train low-rank adapters and a classifier's head. Default: full fine-tuning."""

    rank: int
    """The rank of each adapter. Default: 8."""
    alpha: float
    """An adapter's output is scaled by alpha / rank. Default: 8."""
    targets: Sequence[str] | str
    """The linear layers to adapt: the ends of their names, a regular expression for their full names, or all-linear. Default: the attention's queries and values."""
    dropout: float
    """The dropout rate of each adapter's input. Default: 0."""
    use_rslora: bool
    """Scale by alpha / √rank instead (rank-stabilized LoRA). Default: false."""
    modules_to_save: Sequence[str]
    """The ends of the names of modules that are trained in full, besides a classifier's head."""


class Models(TypedDict, total=False):
    """Unequal models by name, each with the clients that have it. The model section is then the global model, or what widths are taken from."""

    name: Literal["cnn", "layers", "linear", "lstm", "mlp", "onnx", "pretrained", "resnet18", "unet", "vit"]
    """The kind of network; by default, that of the model section, with its initial weights."""
    channels: Sequence[int]
    """For cnn: Channels of each convolution, which ReLU and a 2x2 max pool follow. Default: [32, 64]. For unet: Channels of each level; every level after the first halves the resolution. Default: [16, 32, 64, 128]."""
    kernel: int
    """For cnn: Height and width of the convolution kernels. Default: 5."""
    hidden: int | Sequence[int]
    """For cnn: Width of the linear layer before the head. Default: 512. For lstm: Hidden size of each LSTM. Default: 256. For mlp: Width of each hidden layer. Default: [200, 200]. For vit: Features of each token. Default: 192."""
    layers: Sequence[Layer | Literal["adaptive-avg-pool", "adaptive-max-pool", "attention", "avg-pool", "batch-norm", "channel-dropout", "conv", "conv-transpose", "dropout", "embedding", "first-step", "flatten", "gelu", "global-avg-pool", "global-max-pool", "group-norm", "gru", "head", "image-to-sequence", "instance-norm", "last-step", "layer-norm", "leaky-relu", "linear", "lstm", "max-pool", "positional-embedding", "relu", "relu6", "residual", "rms-norm", "sigmoid", "silu", "stochastic-depth", "tanh", "transformer", "upsample"]] | int
    """For layers: The layers, from input to outputs. The head is the last linear layer (for labels with positions, the last linear or conv) and all after it, unless one entry is head. For lstm: Number of stacked LSTMs. Default: 2. For vit: Number of transformer blocks. Default: 6."""
    vocab: int
    """For lstm: Vocabulary size; by default, the dataset's."""
    embed: int
    """For lstm: Embedding dimension. Default: 8."""
    onnx: str | os.PathLike[str]
    """For onnx: The ONNX file."""
    head: str
    """For onnx: The layer where the head starts, such as classifier; by default, the last linear layer."""
    trained: Sequence[str]
    """For onnx: Tensors to train that the file does not mark as parameters, such as a position embedding. As model.trained."""
    reinitialize: bool
    """For onnx: Sample the initial weights for each seed, from a normal distribution with the mean and variance that each trained tensor has in the file. Default: false."""
    pretrained: str | os.PathLike[str]
    """For pretrained: A Hugging Face model directory, or a name on its hub, optionally followed by @REVISION."""
    lora: ModelsLora
    """For pretrained: Freeze the model, and train low-rank adapters and a classifier's head. Default: full fine-tuning."""
    adapter: str | os.PathLike[str]
    """For pretrained: A PEFT directory, or a name on the hub, whose LoRA weights and settings training continues from."""
    norm: Literal["batch", "group"] | Literal["batch", "group", "instance"]
    """For resnet18: The normalization after each convolution. Default: batch. For unet: The normalization after each convolution. Default: batch."""
    groups: int
    """For resnet18: Number of groups under group norm; by default 2. For unet: Number of groups under group norm; by default 2."""
    width: int | float
    """For resnet18: Channels of the first stage; each later one doubles them. Default: 64. Fraction of each hidden layer's units or channels that it keeps, up to 1. Beside name: resnet18, it is that model's option."""
    patch: int
    """For vit: Height and width of a patch, in pixels. Default: 4."""
    heads: int
    """For vit: Number of attention heads, which divides hidden. Default: 3."""
    mlp: int
    """For vit: Width of each block's MLP; by default, 4 times hidden."""
    dropout: float
    """For vit: Dropout rate of the embeddings, inside each MLP and after each branch. Default: 0."""
    attention_dropout: float
    """For vit: Dropout rate of the attention weights. Default: 0."""
    init: str | os.PathLike[str]
    """Initial weights, as model.init."""
    init_part: Sequence[str]
    """As model.init_part."""
    frozen: Sequence[str]
    """As model.frozen."""
    clients: Sequence[str]
    """The ids of the clients that have this model."""
    share: float
    """Fraction of the clients that no model lists, drawn from the seed. The shares add up to 1."""


class Loss(TypedDict, total=False):
    """The name of the loss, and its options."""

    name: Literal["bce", "cox", "cross-entropy", "dice", "dice-cross-entropy", "focal", "hinge", "huber", "l1", "mse"]
    """The loss."""
    sigmoid: bool
    """For dice: Whether labels are binary, with a logit for each, instead of classes. Implied if a two-class mask has the outputs' shape. Default: false. For dice-cross-entropy: Whether labels are binary, with a logit for each, instead of classes. Implied if a two-class mask has the outputs' shape. Default: false. For focal: Whether labels are binary, with a logit for each, instead of classes. Implied if a two-class mask has the outputs' shape. Default: false."""
    exclude_background: bool
    """For dice: Whether to leave class 0 out of the Dice term. Binary labels have no background class. Default: false. For dice-cross-entropy: Whether to leave class 0 out of the Dice term. Binary labels have no background class. Default: false."""
    gamma: float
    """For focal: Exponent that reduces the loss of well-predicted labels; 0 gives the cross-entropy. Default: 2."""
    alpha: float
    """For focal: Weight of every label but 0, which gets 1 - alpha. By default all have the weight 1."""
    delta: float
    """For huber: The absolute error at which the loss changes from quadratic to linear. Default: 1."""
    function: Callable[..., Any]
    """A function (model, x, y) that returns a batch's mean loss."""


class Optimizer(TypedDict, total=False):
    """The name of the optimizer, and its options."""

    name: Literal["adagrad", "adam", "adamw", "sgd"]
    """The optimizer."""
    lr: float
    """For adagrad: Learning rate. Default: 0.005. For adam: Learning rate. Default: 0.005. For adamw: Learning rate. Default: 0.005. For sgd: Learning rate. Default: 0.005."""
    eps: float
    """For adagrad: Added to the denominator for numerical stability. Default: 1e-10. For adam: Added to the denominator for numerical stability. Default: 1e-08. For adamw: Added to the denominator for numerical stability. Default: 1e-08."""
    weight_decay: float
    """For adagrad: Weight decay (L2 penalty): the multiple of the weights that is added to the gradient. Default: 0. For adam: Weight decay (L2 penalty): the multiple of the weights that is added to the gradient. Default: 0. For adamw: Decoupled weight decay: each step first multiplies the weights by 1 - lr * weight_decay. Default: 0.01. For sgd: Weight decay (L2 penalty): the multiple of the weights that is added to the gradient. Default: 0."""
    betas: Sequence[float]
    """For adam: Decay rates of the moving averages of the gradient and of its square. Default: [0.9, 0.999]. For adamw: Decay rates of the moving averages of the gradient and of its square. Default: [0.9, 0.999]."""
    momentum: float
    """For sgd: Momentum factor. Default: 0."""
    nesterov: bool
    """For sgd: Whether to use Nesterov's momentum. Default: false."""


class Schedule(TypedDict, total=False):
    """The name of the schedule, and its options."""

    name: Literal["cosine", "exponential", "step"]
    """The schedule."""
    rounds: int
    """For cosine: Length of the annealing in rounds; by default the run's rounds, which then cannot be changed on resuming."""
    floor: float
    """For cosine: Minimum learning rate, as a fraction of the initial one. Default: 0."""
    gamma: float
    """For exponential: Multiplicative decay factor of each round. Default: 0.99. For step: Multiplicative factor of each decay. Default: 0.1."""
    every: int
    """For step: Rounds between two decays of the learning rate."""


class TrainClients(TypedDict, total=False):
    """Other settings for some clients, by id."""

    epochs: int
    """Overrides train.epochs or train.steps."""
    steps: int
    """Overrides train.epochs or train.steps."""
    batch_size: int
    """Overrides train.batch_size."""
    shuffle: bool
    """Overrides train.shuffle."""
    class_weights: str | Sequence[float]
    """Overrides train.class_weights."""
    clip_norm: float
    """Overrides train.clip_norm."""
    optimizer: Optimizer | Literal["adagrad", "adam", "adamw", "sgd"]
    """Overrides the whole of train.optimizer."""
    lr: float
    """Overrides the optimizer's learning rate alone."""
    trainer: Any
    """Overrides train.trainer."""


class Train(TypedDict, total=False):
    """Local training."""

    epochs: int
    """Passes over a client's data in a round; 1 unless steps is given."""
    steps: int
    """Batches in a round, instead of epochs."""
    batch_size: int
    """Examples in a batch; 0 for a client's whole set. A short last batch is kept. Default: 10."""
    shuffle: bool
    """Whether each pass takes the examples in a new order. Default: true."""
    loss: Loss | Literal["bce", "cox", "cross-entropy", "dice", "dice-cross-entropy", "focal", "hinge", "huber", "l1", "mse"] | Callable[..., Any]
    """The loss function that is minimized and reported. Default: cross-entropy."""
    class_weights: str | Sequence[float]
    """A weight for each class in training, or \"balanced\" for the inverse of a client's own counts."""
    label_smoothing: float
    """Fraction of each label's probability that training spreads over all classes, as in PyTorch's CrossEntropyLoss. Default: 0."""
    clip_norm: float
    """Gradient clipping: maximum norm of a step's gradient; 0 for no limit. Default: 0."""
    optimizer: Optimizer | Literal["adagrad", "adam", "adamw", "sgd"]
    """The clients' optimizer, new in every round. Default: sgd."""
    schedule: Schedule | Literal["cosine", "exponential", "step"]
    """Learning-rate schedule over the rounds."""
    warmup_rounds: int
    """Rounds in which the learning rate rises linearly, before the schedule starts. Default: 0."""
    trainer: Any
    """A trainer that your program has registered."""
    clients: Mapping[Any, TrainClients]
    """Other settings for some clients, by id."""


class Sampling(TypedDict, total=False):
    """Client sampling: the cohort of each round."""

    scheme: Literal["fixed", "oort", "poisson", "power-of-choice", "size", "sqrt-size", "stratified", "uniform", "weighted", "window"]
    """How a round's clients are chosen. Default: uniform."""
    cohorts: Sequence[Sequence[str]]
    """For fixed: The clients' ids, one list per round, starting over at the end."""
    exploration: float
    """For oort: Fraction of the first cohort reserved for clients that have never trained. Default: 0.9."""
    decay: float
    """For oort: Factor on that fraction, each round. Default: 0.98."""
    min_exploration: float
    """For oort: The fraction decays no further than this. Default: 0.2."""
    duration: float
    """For oort: Preferred seconds of a task, under a clock; slower clients are penalized."""
    alpha: float
    """For oort: Power of that penalty; 2 if duration is given."""
    rate: float
    """For poisson: Probability that a client is in a round."""
    candidates: int
    """For power-of-choice: Clients that are asked for their loss; by default, twice as many as train."""
    weights: float | Sequence[float] | Mapping[Any, float]
    """For weighted: The sampling weight of each client: a list in id order, or a mapping by id."""
    clients: int
    """Clients per round; by default, all."""
    fraction: float
    """Fraction of the clients in a round, rounded to at least one, instead of clients."""
    held_out: int
    """Number of clients, from the end of the list, that never train and are evaluated separately as unseen."""
    dropout: float | Sequence[float] | Mapping[Any, float]
    """Probability that a chosen client drops out: one number, or one for each client."""
    dropped: Sequence[Sequence[str]]
    """The clients that drop out, one list per round, starting over at the end."""


class Metric(TypedDict, total=False):
    """The name of the metric, and its options."""

    name: Literal["auprc", "auroc", "balanced-accuracy", "class-accuracy", "concordance", "dice", "f1", "iou", "mae", "perplexity", "precision", "r2", "recall", "rmse", "top-5-accuracy"]
    """The metric."""
    exclude_background: bool
    """For dice: Whether to leave class 0 out of the average over more than two classes. Default: false. For iou: Whether to leave class 0 out of the average over more than two classes. Default: false."""


class EvalTarget(TypedDict, total=False):
    """Report the first round that reaches this accuracy, or {metric, value}."""

    metric: str
    """A key of metrics.jsonl, such as central.accuracy."""
    value: float
    """The value to reach."""
    goal: Literal["max", "min"]
    """Whether the metric is maximized or minimized; needed for a metric of your own."""


class Eval(TypedDict, total=False):
    """What is evaluated, and when."""

    every: int
    """Rounds between two evaluations; 0 evaluates the last round alone. Default: 1."""
    clients: int
    """Evaluate one fixed sample of this many clients; by default, all."""
    metrics: Sequence[Metric | Literal["auprc", "auroc", "balanced-accuracy", "class-accuracy", "concordance", "dice", "f1", "iou", "mae", "perplexity", "precision", "r2", "recall", "rmse", "top-5-accuracy"] | Callable[..., Any]]
    """Metrics besides loss and accuracy, for each client and pooled."""
    train: bool
    """Whether to evaluate the training splits too. Default: false."""
    gradients: bool
    """Whether to report the norm and the dissimilarity of the clients' gradients. Default: false."""
    fine_tune: int
    """Epochs that a client trains a copy of its model for, before it is evaluated as its personalized model."""
    best: str
    """A metric on the validation splits, such as accuracy, that chooses the best round."""
    goal: Literal["max", "min"]
    """Whether best is maximized or minimized; needed for a metric of your own."""
    patience: int
    """Early stopping: evaluations without improvement before the run stops."""
    target: float | EvalTarget
    """Report the first round that reaches this accuracy, or {metric, value}."""
    evaluator: Callable[..., Any]
    """A function (model, batches, client) that returns a dict of metrics."""


class Aggregator(TypedDict, total=False):
    """The name of the aggregator, and its options."""

    name: Literal["bulyan", "geometric-median", "krum", "mean", "median", "multi-krum", "norm-clip", "trimmed-mean"]
    """The aggregator."""
    byzantine: int
    """For bulyan: Number of Byzantine updates to tolerate; a round needs four times as many, plus 3. Default: 1. For krum: Number of Byzantine updates to tolerate in a round. Default: 1. For multi-krum: Number of Byzantine updates to tolerate in a round. Default: 1."""
    iterations: int
    """For geometric-median: Number of Weiszfeld iterations. Default: 3."""
    nu: float
    """For geometric-median: Smoothing term: the minimum distance that a weight is divided by. Default: 1e-06."""
    keep: int
    """For multi-krum: Number of updates to average; by default, all but byzantine."""
    max_norm: float
    """For norm-clip: Maximum L2 norm of an update. Default: 1."""
    trim: float
    """For trimmed-mean: Fraction of the values that is dropped at each end, rounded down. Default: 0.2."""


class ServerOptimizer(TypedDict, total=False):
    """The name of the server optimizer, and its options."""

    name: Literal["adagrad", "adam", "sgd", "yogi"]
    """The server optimizer."""
    lr: float
    """For adagrad: Server learning rate. Default: 0.01. For adam: Server learning rate. Default: 0.01. For sgd: Server learning rate. Default: 1. For yogi: Server learning rate. Default: 0.01."""
    beta1: float
    """For adagrad: Decay rate of the moving average of the update. Default: 0. For adam: Decay rate of the moving average of the update. Default: 0.9. For yogi: Decay rate of the moving average of the update. Default: 0.9."""
    tau: float
    """For adagrad: Added to the denominator, which limits adaptivity. Default: 0.001. For adam: Added to the denominator, which limits adaptivity. Default: 0.001. For yogi: Added to the denominator, which limits adaptivity. Default: 0.001."""
    beta2: float
    """For adam: Decay rate of the moving average of its square. Default: 0.99. For yogi: Decay rate of the moving average of its square. Default: 0.99."""
    momentum: float
    """For sgd: Server momentum factor. Default: 0."""


class Incentive(TypedDict, total=False):
    """The name of the incentive, and its options."""

    name: Literal["participation", "similarity"]
    """The incentive."""


class ClockSpeed(TypedDict, total=False):
    """Examples that a client trains on in a second: a number, {min, max} or {median, sigma}."""

    min: float
    """Minimum of a uniform distribution."""
    max: float
    """Maximum of a uniform distribution."""
    median: float
    """Median of a log-normal distribution."""
    sigma: float
    """Standard deviation of its logarithm."""


class ClockBandwidth(TypedDict, total=False):
    """Bytes that a client sends or receives in a second, in the same forms; by default, transfers take no time."""

    min: float
    """Minimum of a uniform distribution."""
    max: float
    """Maximum of a uniform distribution."""
    median: float
    """Median of a log-normal distribution."""
    sigma: float
    """Standard deviation of its logarithm."""


class ClockAvailability(TypedDict, total=False):
    """Probability that a client is available in a period, in the same forms; by default, always."""

    min: float
    """Minimum of a uniform distribution."""
    max: float
    """Maximum of a uniform distribution."""
    median: float
    """Median of a log-normal distribution."""
    sigma: float
    """Standard deviation of its logarithm."""


class AsyncSchedule(TypedDict, total=False):
    """The name of the async schedule, and its options."""

    name: Literal["fedasync", "fedbuff"]
    """The async schedule."""
    alpha: float
    """For fedasync: Fraction of a fresh client's model in the mix. Default: 0.6."""
    staleness: float
    """For fedasync: An update that is t rounds old counts 1/(1+t) to this power. Default: 0.5. For fedbuff: An update that is t rounds old counts 1/(1+t) to this power. Default: 0.5."""
    buffer: int
    """For fedbuff: Updates in a round. Default: 10."""


Clock = TypedDict("Clock", {
    "speed": float | ClockSpeed,
    "bandwidth": float | ClockBandwidth,
    "availability": float | ClockAvailability,
    "period": float,
    "trace": str | os.PathLike[str],
    "deadline": float,
    "stragglers": Literal["drop", "partial"],
    "over_selection": float,
    "async": AsyncSchedule | Literal["fedasync", "fedbuff"],
}, total=False)


class Device(TypedDict, total=False):
    """The name of the device, and its options."""

    name: Literal["cpu", "cuda"]
    """The device."""
    memory: int
    """For cuda: MiB of the GPU's memory to plan for; by default, 80% of it. It decides how many clients train concurrently."""
    precision: Literal["float32", "tf32", "bf16"]
    """For cuda: Of matrix products and convolutions. tf32 and bf16 are faster, and round their operands to about three and two digits. Default: float32."""


class PrivacyAdaptive(TypedDict, total=False):
    """Adapt clip to a quantile of the updates' norms, within the same budget."""

    quantile: float
    """Fraction of the updates that should be left unclipped. Default: 0.5."""
    lr: float
    """Learning rate of the logarithm of the clipping bound. Default: 0.2."""
    count_noise: float
    """Standard deviation of the count's noise; by default a twentieth of the cohort, and at least noise_multiplier."""


class Privacy(TypedDict, total=False):
    """Differential privacy for each client or each example."""

    unit: Literal["client", "example"]
    """What is protected: a client with all its data, or each example, by DP-SGD inside its client. Default: client."""
    clip: float
    """Clipping bound on the L2 norm of a client's update or an example's gradient; with adaptive, its initial value. Default: 1."""
    noise_multiplier: float
    """Standard deviation of the noise, divided by clip. 0 only clips, and guarantees nothing."""
    epsilon: float
    """The privacy budget to calibrate the noise to, instead of noise_multiplier."""
    rounds: int
    """Number of rounds that epsilon covers, and the maximum that a run can be extended to; by default, the run's initial number of rounds."""
    delta: float
    """The delta of the guarantee; by default 1e-5, or 0.1 divided by the number of clients, or of the largest client's examples, if that is less."""
    noise: Literal["central", "local"]
    """Whether the server adds noise to the sum, or each client to its own update. Default: central."""
    adaptive: PrivacyAdaptive
    """Adapt clip to a quantile of the updates' norms, within the same budget."""
    reproducible: bool
    """Derive noise, cohorts and Poisson batches from the seed, and not from a secret key. Whoever knows the seed can then remove the noise. Default: false."""


Attack = TypedDict("Attack", {
    "name": Literal["backdoor", "gaussian", "inner-product", "label-flip", "little-is-enough", "model-replacement", "sign-flip"],
    "target": int,
    "share": float,
    "size": int,
    "value": float,
    "scale": float,
    "z": float,
    "fraction": float,
    "clients": Sequence[str],
    "from": int,
}, total=False)


class Compression(TypedDict, total=False):
    """Compresses the clients' updates."""

    name: Literal["quantize", "random-k", "sign", "top-k"]
    """How an update is encoded."""
    bits: int
    """For quantize: Bits per value, including the sign. Default: 4."""
    bucket: int
    """For quantize: Number of consecutive values that share a scale. Default: 512."""
    fraction: float
    """For random-k: Fraction of the values that is sent, rounded to at least one. Default: 0.1. For top-k: Fraction of the values that is sent, rounded to at least one. Default: 0.01."""
    error_feedback: bool
    """Whether a client keeps the compression error, and adds it to its next update. Default: false."""


class SecureAggregation(TypedDict, total=False):
    """Simulates secure aggregation: the server gets only the sum of the quantized updates."""

    bits: int
    """Bits that each value of an update is rounded to, stochastically. Default: 22."""
    range: float
    """Each value of an update is first clipped to within this distance of 0. Default: 8."""
    threshold: float
    """A round aborts if less than this fraction of the selected clients survives, or only one client. Default: 0.5."""
    max_weight: float
    """Public bound on a client's weight in the mean; by default, that of the largest client."""


class Checkpoint(TypedDict, total=False):
    """When all state is saved, besides at the start, at the end and on an interrupt."""

    every: int
    """Rounds between two checkpoints; 0 disables intermediate ones. By default they are time-based."""
    seconds: float
    """Minimum time between two checkpoints; 5 unless every is given. It grows so that saving takes at most 2% of a run."""


class Sections(TypedDict, total=False):
    """The keys of an experiment, besides data, model and algorithm."""

    seed: int
    """Source of every random draw: initial weights, cohorts, batches. Default: 1."""
    rounds: int
    """Number of rounds. With 0, the initial weights are only evaluated. Default: 50."""
    models: Mapping[Any, Models | Literal["cnn", "layers", "linear", "lstm", "mlp", "onnx", "pretrained", "resnet18", "unet", "vit"]]
    """Unequal models by name, each with the clients that have it. The model section is then the global model, or what widths are taken from."""
    train: Train
    """Local training."""
    sampling: Sampling | Literal["fixed", "oort", "poisson", "power-of-choice", "size", "sqrt-size", "stratified", "uniform", "weighted", "window"]
    """Client sampling: the cohort of each round."""
    eval: Eval
    """What is evaluated, and when."""
    aggregator: Aggregator | Literal["bulyan", "geometric-median", "krum", "mean", "median", "multi-krum", "norm-clip", "trimmed-mean"]
    """Aggregation rule for the updates, instead of their weighted mean."""
    server_optimizer: ServerOptimizer | Literal["adagrad", "adam", "sgd", "yogi"]
    """Moves the global model by the combined update."""
    incentives: Sequence[Incentive | Literal["participation", "similarity"]]
    """Mechanisms that reward clients. They never affect training."""
    clock: Clock
    """Simulated time: the clients' devices, deadlines and asynchrony."""
    device: Device | Literal["cpu", "cuda"]
    """Where clients train and are evaluated. Default: cpu."""
    keep_local: bool
    """Keep each client's weights after its last training, for export. Default: false."""
    state_memory: int
    """MiB of memory for the clients' state. The rest goes to disk. Default: 1024."""
    privacy: Privacy
    """Differential privacy for each client or each example."""
    attack: Attack | Literal["backdoor", "gaussian", "inner-product", "label-flip", "little-is-enough", "model-replacement", "sign-flip"]
    """Makes some clients malicious (Byzantine)."""
    compression: Compression | Literal["quantize", "random-k", "sign", "top-k"]
    """Compresses the clients' updates."""
    secure_aggregation: SecureAggregation
    """Simulates secure aggregation: the server gets only the sum of the quantized updates."""
    stages: Sequence[Any]
    """Stages that your program has registered."""
    checkpoint: Checkpoint
    """When all state is saved, besides at the start, at the end and on an interrupt."""
    backend: Literal["native", "torch"]
    """What trains a module. By default the native engine, if it can."""


class SweepArms(TypedDict, total=False):
    """Named methods to compare."""

    name: str
    """The name of its row in the table."""
    set: Mapping[Any, Any]
    """Overrides any keys, which are then not tuned."""
    tune: Mapping[Any, Sequence[Any]]
    """Hyperparameters to tune for this arm, in addition to the common ones."""


class Sweep(TypedDict, total=False):
    """Many runs of this experiment, for starling sweep."""

    seeds: int
    """Number of seeds for each setting, consecutive from the file's seed. Default: 1."""
    vary: Mapping[Any, Sequence[Any]]
    """A grid: dotted keys, each with a list of values. Every combination is a row of the table."""
    tune: Mapping[Any, Sequence[Any]]
    """A grid for hyperparameter search: the table shows only the best combination on validation data or, with privacy, on central data."""
    choose: str
    """The metric that selects among tuned values. Default: accuracy or, without classes, loss."""
    arms: Sequence[SweepArms]
    """Named methods to compare."""
