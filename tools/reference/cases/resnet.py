"""ResNet-18, and what becomes of batch-norm statistics."""

from ..case import Case, Vary, add_cases
from ..config import Options

_FEDAVG: Options = {"name": "fedavg"}


def _case(name: str, about: str, algorithm: Options = _FEDAVG, norm: str = "batch", lr: float = 0.03, **more: Options) -> Case:
    """Short runs with larger batches: a deep, narrow network magnifies rounding quickly."""
    return Case(name, about, algorithm, f"resnet-{norm}", lr=lr, train={"epochs": 1, "batch_size": 12},
                extra={"rounds": 2, "sampling": {"cohorts": "$resnet_cohorts"}, **more})


add_cases(
    _case("fedavg-resnet-group", "ResNet-18 with group norm.", norm="group", lr=0.025),
    _case("fedavg-resnet-batch", "Batch norm. Client c0 ends on a batch of one example, too few for the 1x1 layers."),
    _case("fedprox-resnet-batch", "Statistics bypass the penalty and server_lr.",
          {"name": "fedprox", "mu": Vary(5.0), "server_lr": Vary(0.6, 0.85)}),
    _case("server-adam-resnet-batch", "Statistics bypass the server optimizer.",
          server_optimizer={"name": "adam", "lr": Vary(0.05), "beta1": Vary(0.6), "beta2": Vary(0.7, 0.9), "tau": Vary(0.02)}),
    _case("server-krum-resnet-batch", "Under a robust rule, statistics take the median.", aggregator={"name": "krum"}),
    _case("scaffold-resnet-batch", "Statistics have no control variate.", {"name": "scaffold"}),
    _case("fedbn-resnet", "Batch-norm layers stay on the client.", {"name": "fedbn"}),
)
