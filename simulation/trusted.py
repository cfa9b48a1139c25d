"""The server's trusted examples, as the plain functions that a defence may call."""

import numpy as np
import torch

from fedspec.reference.layout import Array
from fedspec.simulation.dataset import Examples
from fedspec.simulation.networks import Architecture, Weights


class TrustedSet:
    def __init__(self, architecture: Architecture, examples: Examples) -> None:
        self._architecture, self._x = architecture, architecture.inputs(examples.x)
        self.labels = examples.y

    def logits(self, model: Weights) -> Array:
        with torch.no_grad():
            logits: torch.Tensor = self._architecture.holding(model).eval()(self._x)
        return logits.numpy(force=True).astype(np.float64)

    def loss(self, model: Weights) -> float:
        return float(self._cross_entropy(torch.from_numpy(self.logits(model))))

    def gradient(self, model: Weights) -> Weights:
        network = self._architecture.holding(model).eval()
        parameters = dict(network.named_parameters())
        found = torch.autograd.grad(self._cross_entropy(network(self._x)), [*parameters.values()])
        gradients = {key: g.numpy(force=True) for key, g in zip(parameters, found, strict=True)}
        return {key: gradients.get(key, np.zeros_like(array)) for key, array in model.items()}

    def _cross_entropy(self, logits: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(logits, torch.from_numpy(self.labels))
