"""The server's trusted examples, as the plain functions that a defence may call."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from fedspec.reference.layout import Array
from fedspec.simulation.client import Recipe, descend
from fedspec.simulation.dataset import Examples
from fedspec.simulation.networks import Architecture, Weights, repeatable, weights_of


class TrustedSet:
    def __init__(
        self, architecture: Architecture, examples: Examples, recipe: Recipe, client_size: int
    ) -> None:
        self._architecture, self._x = architecture, architecture.inputs(examples.x)
        self.labels = examples.y
        # The server takes as many steps as a client of average size.
        steps = recipe.epochs * recipe.batches(client_size)
        self._recipe = replace(recipe, epochs=max(1, round(steps / recipe.batches(len(examples)))))

    @cached_property
    def inputs(self) -> Array:
        return self._x.flatten(1).numpy(force=True)

    @repeatable()
    def logits(self, model: Weights) -> Array:
        network = self._architecture.holding(model).eval()
        with torch.inference_mode():
            logits: Tensor = network(self._x)
        return logits.numpy(force=True).astype(np.float64)

    def loss(self, model: Weights) -> float:
        return float(self._cross_entropy(torch.from_numpy(self.logits(model))))

    @repeatable()
    def gradient(self, model: Weights) -> Weights:
        network = self._architecture.holding(model).eval()
        parameters = dict(network.named_parameters())
        found = torch.autograd.grad(self._cross_entropy(network(self._x)), [*parameters.values()])
        dense = {k: g.to_dense().numpy(force=True) for k, g in zip(parameters, found, strict=True)}
        return {key: dense.get(key, np.zeros_like(array)) for key, array in model.items()}

    @repeatable()
    def input_gradients(self, model: Weights, inputs: Array) -> Array:
        rows = torch.tensor(inputs, device=self._x.device, requires_grad=True)
        totals = self._logits_of_rows(self._architecture.holding(model).eval(), rows).sum(dim=0)
        found = [torch.autograd.grad(total, rows, retain_graph=True)[0] for total in totals]
        return torch.stack(found).numpy(force=True)

    @repeatable()
    def train(self, model: Weights, generator: np.random.Generator) -> Weights:
        network = self._architecture.holding(model)
        descend(network, self._x, self.labels, self._recipe, generator)
        return {key: array.copy() for key, array in weights_of(network).items()}

    def _logits_of_rows(self, network: nn.Module, rows: Tensor) -> Tensor:
        logits: Tensor = network(rows.view(-1, *self._x.shape[1:]))
        return logits

    def _cross_entropy(self, logits: Tensor) -> Tensor:
        return nn.functional.cross_entropy(logits, torch.tensor(self.labels, device=logits.device))


class TrustedTexts(TrustedSet):
    """Word numbers have no gradient, so a text's `inputs` are the weights of the set's words."""

    @cached_property
    def _words(self) -> Tensor:
        return self._x[self._x > 0].long().unique()  # type: ignore[no-any-return,no-untyped-call]

    @cached_property
    def inputs(self) -> Array:
        present = (self._x > 0).float()
        places = torch.searchsorted(self._words, self._x.long())
        counts = present.new_zeros(len(self._x), len(self._words)).scatter_add(1, places, present)
        return (counts / present.sum(dim=1, keepdim=True).clamp(min=1).sqrt()).numpy(force=True)

    def _logits_of_rows(self, network: nn.Module, rows: Tensor) -> Tensor:
        embeddings = network.get_parameter("embedding.weight").detach()[self._words]
        logits: Tensor = network.get_submodule("output")(rows @ embeddings)
        return logits
