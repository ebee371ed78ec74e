"""python -m unittest: checks of the reference itself."""

import json
import unittest
from functools import partial
from pathlib import Path

import torch
import torchvision
from safetensors.torch import load_file
from torch import nn

from .config import load_experiment
from .golden import max_difference
from .loop import run
from .resnet import resnet18

GOLDEN = Path(__file__).parents[2] / "testdata/golden"


class ReferenceTest(unittest.TestCase):
    def test_resnet_is_torchvisions(self) -> None:
        for norm, layer in ("batch", nn.BatchNorm2d), ("group", partial(nn.GroupNorm, 2)):
            ours, theirs = resnet18(3, norm, groups=2, width=64), torchvision.models.resnet18(norm_layer=layer)
            theirs.fc = nn.Identity()
            self.assertEqual(list(ours.state_dict()), list(theirs.state_dict()))
            ours.load_state_dict(theirs.state_dict())
            x, results = torch.randn(3, 3, 40, 33), []
            for model in ours, theirs:
                gradients = torch.autograd.grad(model(x).square().sum(), list(model.parameters()))
                results.append([gradients, model.state_dict(), model.eval()(x).detach()])
            self.assertEqual(max_difference(*results), 0)

    def test_golden_cases_are_current(self) -> None:
        torch.set_num_threads(1)
        files = sorted(GOLDEN.glob("*/experiment.yaml"))
        self.assertTrue(files)
        for file in files:
            with self.subTest(file.parent.name):
                actual, expected_directory = run(load_experiment(file)), file.with_name("expected")
                shared = expected_directory / "model.safetensors"
                expected = [
                    load_file(shared) if shared.exists() else None,
                    {path.stem: load_file(path) for path in expected_directory.glob("clients/*")},
                    json.loads((expected_directory / "summary.json").read_text()),
                ]
                difference = max_difference([actual.shared, actual.personal, actual.summary], expected)
                self.assertLess(difference, 1e-6)  # the files hold float32
