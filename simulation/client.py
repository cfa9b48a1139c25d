"""The tasks that the workers perform: a client's training, and prediction."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from fedspec.reference.layout import Array
from fedspec.simulation.attacks import Poison
from fedspec.simulation.dataset import Examples
from fedspec.simulation.networks import Architecture, Weights, copy_weights, repeatable, weights_of


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    learning_rate: float
    momentum: float

    def batches(self, examples: int) -> int:
        """Batches are of even size, so that a last one of one example cannot upset BatchNorm."""
        return max(1, min(-(-examples // self.batch_size), examples // 2))


@repeatable()
def train_client(
    architecture: Architecture,
    recipe: Recipe,
    model: Weights,
    examples: Examples,
    own: Array,
    poison: Poison | None,
    generator: np.random.Generator,
) -> None:
    """Train `model` in place on the client's own examples."""
    network, local = architecture.holding(model), examples.take(own)
    if poison is not None:
        local = poison(local, generator)
    descend(network, architecture.inputs(local.x), local.y, recipe, generator)
    copy_weights(weights_of(network), model)


def descend(
    network: nn.Module, x: torch.Tensor, y: Array, recipe: Recipe, generator: np.random.Generator
) -> None:
    """SGD on cross-entropy. Momentum starts from rest, so none leaks from round to round."""
    parameters, labels = list(network.train().parameters()), torch.tensor(y, device=x.device)
    velocities = [torch.zeros_like(parameter) for parameter in parameters]
    for _ in range(recipe.epochs):
        order = torch.from_numpy(generator.permutation(len(y))).to(x.device)
        for batch in order.tensor_split(recipe.batches(len(y))):
            loss = nn.functional.cross_entropy(network(x[batch]), labels[batch])
            step(parameters, torch.autograd.grad(loss, parameters), velocities, recipe)


@torch.no_grad()
def step(
    parameters: list[nn.Parameter],
    gradients: tuple[torch.Tensor, ...],
    velocities: list[torch.Tensor],
    recipe: Recipe,
) -> None:
    # Written out because making a `torch.optim` optimiser imports torch's compiler, in each worker.
    for parameter, gradient, velocity in zip(parameters, gradients, velocities, strict=True):
        if gradient.is_sparse:
            # Momentum would touch every word at every step, so its whole effect is applied now.
            parameter.add_(gradient, alpha=-recipe.learning_rate / (1 - recipe.momentum))
        else:
            torch.add(gradient, velocity, alpha=recipe.momentum, out=velocity)
            parameter.sub_(velocity, alpha=recipe.learning_rate)


@repeatable()
def predict(architecture: Architecture, model: Weights, x: Array) -> Array:
    """The predicted classes, and −1 where a broken model gives no finite answer."""
    network = architecture.holding(model).eval()
    with torch.inference_mode():
        batches = [x[start : start + 250] for start in range(0, len(x), 250)]
        logits = np.concatenate(
            [network(architecture.inputs(b)).numpy(force=True) for b in batches]
        )
    return np.where(np.isfinite(logits).all(axis=1), logits.argmax(axis=1), -1)
