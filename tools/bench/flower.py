"""python -m bench.flower: FedAvg in Flower's simulation, with its default resources. It prints the seconds of each round.

The workload has the shapes of Flower's PyTorch quickstart, on generated data. No client is evaluated.
"""

import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

CLIENT_COUNT, EXAMPLE_COUNT, BATCH_SIZE, ROUNDS = 100, 400, 32, 2
LR, MOMENTUM = 0.01, 0.9


def build_lenet() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(),
        nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10),
    )


def create_examples(client: int) -> tuple[Tensor, Tensor]:
    """Return copies of one random image for each class, which take next to no time to generate."""
    y = (client + torch.arange(EXAMPLE_COUNT)) % 10
    return torch.randn(10, 3, 32, 32, generator=torch.Generator().manual_seed(0))[y], y


def run_simulation() -> list[float]:
    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation

    client_app, server_app, times = ClientApp(), ServerApp(), []

    @client_app.train()
    def train_client(message: Any, context: Any) -> Any:
        model = build_lenet()
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        optimizer = torch.optim.SGD(model.parameters(), LR, MOMENTUM)
        x, y = create_examples(int(context.node_config["partition-id"]))
        for rows in torch.randperm(len(y)).split(BATCH_SIZE):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
        content = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": len(y)})}
        return Message(RecordDict(content), reply_to=message)

    class CountingFedAvg(FedAvg):
        def aggregate_train(self, server_round: int, replies: Any) -> Any:
            replies = list(replies)
            if sum(not reply.has_error() for reply in replies) != CLIENT_COUNT:
                raise RuntimeError(f"fewer than {CLIENT_COUNT} clients have trained in round {server_round}")
            return super().aggregate_train(server_round, replies)

    @server_app.main()
    def run_rounds(grid: Any, _: Any) -> None:
        strategy = CountingFedAvg(fraction_evaluate=0, min_train_nodes=CLIENT_COUNT, min_available_nodes=CLIENT_COUNT)
        weights = ArrayRecord(build_lenet().state_dict())
        strategy.start(grid, weights, ROUNDS, evaluate_fn=lambda *_: times.append(time.perf_counter()))

    run_simulation(server_app, client_app, CLIENT_COUNT)
    return [end - start for start, end in zip(times, times[1:], strict=False)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        # Without this file, Ray queries the cloud providers' metadata addresses even when its usage statistics are off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ.update(
            HOME=home,
            FLWR_TELEMETRY_ENABLED="0",
            FLWR_DISABLE_UPDATE_CHECK="1",
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # use the loopback address
        )
        print(json.dumps(run_simulation()))
