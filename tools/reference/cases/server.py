"""Each server optimizer and aggregator under FedAvg, then both under other algorithms."""

from ..case import Case, Vary, add_cases
from ..config import Options

_FEDAVG = {"name": "fedavg"}
_MOMENTUM = {"name": "sgd", "lr": Vary(0.7), "momentum": Vary(0.7, 0.9)}
_ADAPTIVE = {"lr": Vary(0.05), "beta1": Vary(0.6), "beta2": Vary(0.7, 0.9), "tau": Vary(0.01)}


def _case(name: str, about: str, algorithm: Options = _FEDAVG, **sections: Options) -> Case:
    return Case(f"server-{name}", about, algorithm, data="server-vectors",
                extra={"sampling": {"cohorts": "$server_cohorts"}, **sections})


add_cases(
    _case("momentum", "FedAvgM.", server_optimizer=_MOMENTUM),
    _case("adam", "FedAdam: no bias correction, and v starts at tau squared.",
          server_optimizer={"name": "adam", **_ADAPTIVE}),
    _case("yogi", "FedYogi.", server_optimizer={"name": "yogi", **_ADAPTIVE}),
    _case("adagrad", "FedAdagrad, whose beta1 defaults to 0.",
          server_optimizer={"name": "adagrad", "lr": Vary(0.05), "tau": Vary(0.01)}),
    _case("median", "Cohorts of odd and even size.", aggregator={"name": "median"}),
    _case("trimmed-mean", "The number trimmed is rounded down.", aggregator={"name": "trimmed-mean", "trim": 0.25}),
    _case("krum", "One client's delta is taken whole.", aggregator={"name": "krum", "byzantine": 2}),
    _case("multi-krum", "The best deltas, weighted by examples.",
          aggregator={"name": "multi-krum", "byzantine": 2, "keep": 4}),
    _case("bulyan", "The last picks tie, and go to the lowest id.", aggregator={"name": "bulyan", "byzantine": 1}),
    _case("geometric-median", "Weiszfeld steps from the weighted mean.",
          aggregator={"name": "geometric-median", "iterations": 2}),
    _case("norm-clip", "Some deltas are clipped and some are not.",
          aggregator={"name": "norm-clip", "max_norm": Vary(0.5)}),
    _case("fedprox-median-yogi", "Both keys under another algorithm.", {"name": "fedprox", "mu": Vary(0.8)},
          aggregator={"name": "median"}, server_optimizer={"name": "yogi", **_ADAPTIVE}),
    _case("scaffold-adam", "The control variates bypass the server optimizer.", {"name": "scaffold"},
          server_optimizer={"name": "adam", **_ADAPTIVE}),
    _case("fednova-multi-krum", "The aggregator sees the rescaled deltas; keep defaults to n - byzantine.",
          {"name": "fednova"}, aggregator={"name": "multi-krum", "byzantine": 2}),
    _case("fedper-norm-clip-momentum", "Norms and momentum cover the averaged tensors only.", {"name": "fedper"},
          aggregator={"name": "norm-clip", "max_norm": Vary(0.3)}, server_optimizer=_MOMENTUM),
)
