"""python -m unittest: the peers compute what the reference computes."""

import json
import tempfile
import unittest
from pathlib import Path

import torch
from torchvision.models import VisionTransformer

from reference.config import load_experiment
from reference.loop import run

from .gpu import LOOPS, VMAPS, Comparison
from .prepare import prepare
from .simulators import LOSS_TOLERANCE, list_peers, run_module, run_peer
from .vit import build_vit
from .workloads import GPU_TRIAL, WIDE, Spec

_SMALL: Spec = {"clients": 3, "cohort": 3, "examples": 100, "rounds": 2}
_CHANGES: dict[str, Spec] = {
    "lenet-colour": {"optimizer": {"name": "adam"}, "lr": 0.002, "clip": 0.3},
    "cnn-huge-client": {"optimizer": {"momentum": 0.9}, "lr": 0.01, "depth": 2},
    "mlp-adam": {"lr": 0.001},
    "mlp-momentum": {"lr": 0.02, "clip": 1.0},
    "mlp-apfl": {},
    "mlp-evaluation": {},
    "linear-whole-sets": {"clip": 1.0},
    "lstm-odd-widths": {"length": 5},
    "resnet18-batch-norm": {"model": {"name": "resnet18", "width": 4}, "lr": 0.001},
}


class PeerTest(unittest.TestCase):
    def test_peers_match_the_reference(self) -> None:
        for name, change in _CHANGES.items():
            with self.subTest(name), tempfile.TemporaryDirectory() as directory:
                spec, experiment = WIDE[name] | _SMALL | change, Path(directory, "experiment.yaml")
                prepare(spec, experiment.parent)
                expected = run(load_experiment(experiment), torch.float32).summary
                for peer in list_peers(spec):
                    actual = run_peer(peer, experiment)
                    self.assertEqual(actual["train_examples"], expected["train_examples"], peer)
                    self.assertAlmostEqual(actual["shared"]["loss"], expected["shared"]["loss"], delta=1e-4, msg=peer)

    def test_device_peers_match_the_reference(self) -> None:
        for name in "mlp", "cnn", "resnet18":
            with self.subTest(name), tempfile.TemporaryDirectory() as directory:
                experiment = Path(directory, "experiment.yaml")
                prepare(GPU_TRIAL[name], experiment.parent)
                expected = run(load_experiment(experiment), torch.float32).summary
                for peer, (script, *rest) in (LOOPS | VMAPS).items():
                    actual = json.loads(run_module(script, experiment, "cpu", "float32", *rest)[0])
                    self.assertEqual(actual["train_examples"], expected["train_examples"], peer)
                    self.assertAlmostEqual(actual["shared"]["loss"], expected["shared"]["loss"], delta=1e-4, msg=peer)

    def test_vit_matches_torchvision(self) -> None:
        torch.manual_seed(0)
        model, images = build_vit({"patch": 4, "hidden": 12, "layers": 2, "heads": 3}, (3, 8, 8), 10), torch.randn(5, 3, 8, 8)
        expected = VisionTransformer(image_size=8, patch_size=4, num_layers=2, num_heads=3, hidden_dim=12, mlp_dim=48)
        expected.heads = torch.nn.Identity()
        expected.load_state_dict(model.encoder.state_dict())
        torch.testing.assert_close(model.encoder(images), expected(images))

    def test_peft_loop_trains_on_every_text_at_each_precision(self) -> None:
        spec = GPU_TRIAL["lora"]
        with tempfile.TemporaryDirectory() as directory:
            run_module("prepare_lora", json.dumps(spec), directory)
            text_count = sum(len(file.read_text().splitlines()) for file in Path(directory).glob("texts/train/*.jsonl"))
            float32, bf16 = (
                json.loads(run_module("loop_peft", Path(directory, "experiment.yaml"), "cpu", precision)[0])
                for precision in ("float32", "bf16")
            )
        self.assertEqual(float32["train_examples"], spec["rounds"] * text_count)
        self.assertNotEqual(bf16["shared"]["loss"], float32["shared"]["loss"])
        self.assertAlmostEqual(bf16["shared"]["loss"] / float32["shared"]["loss"], 1, delta=LOSS_TOLERANCE)

    def test_a_goal_needs_the_same_work(self) -> None:
        runs = {simulator: {"train_seconds": 2, "first_round_seconds": 1} for simulator in ("Starling", "PEFT loop")}
        comparison = Comparison("lora", {"rounds": 2}, runs, failures={"Starling": "different loss"})
        self.assertEqual(comparison.check_goal("PEFT loop", 1), (False, "NOT SHOWN"))

    def test_a_goal_needs_every_peer(self) -> None:
        eager, graphs = "PyTorch loop", "PyTorch loop, CUDA graphs"
        for seconds, expected in (
            ({"Starling": 1, eager: 30, graphs: 12}, (True, "12.00x, met")),
            ({"Starling": 1, eager: 30, graphs: 8}, (False, "8.00x, MISSED")),
            ({"Starling": 1, eager: 30}, (False, f"30.00x, NOT SHOWN without {graphs}")),
            ({eager: 30, graphs: 12}, (False, "NOT SHOWN")),
        ):
            runs = {simulator: {"train_seconds": 50 + 2 * each, "first_round_seconds": 50} for simulator, each in seconds.items()}
            self.assertEqual(Comparison("mlp", {"rounds": 3}, runs).check_goal("loop", 10), expected)
