"""Sharpness-aware local training: FedSAM."""

import torch

from ..algorithm import register
from ..data import Client
from ..functional import Stepper
from ..state import State, flatten
from .fedavg import FedAvg


@register("fedsam")
class FedSAM(FedAvg):
    """Qu et al. 2022; Caldarola, Caputo and Ciccone 2022."""

    defaults = {**FedAvg.defaults, "rho": 0.1, "variant": "sam", "eta": 0.2}

    def local_update(self, client: Client) -> State:
        stepper, is_adaptive = Stepper(self.ctx, self.weights), self.options["variant"] == "asam"
        for batch in self.ctx.batches(client):
            w = stepper.weights
            g = self.ctx.gradient(w, batch)[1]
            scales = {
                name: value.abs() + self.options["eta"] if is_adaptive and "weight" in name else torch.ones_like(value)
                for name, value in w.items()}
            factor = self.options["rho"] / ((flatten(scales) * flatten(g)).norm() + 1e-16)
            stepper.step(self.ctx.gradient({name: w[name] + factor * scales[name] ** 2 * g[name] for name in w}, batch)[1])
        return stepper.weights
