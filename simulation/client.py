"""The tasks that the workers perform: a client's training, and prediction."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from fedspec.reference.layout import Array
from fedspec.simulation.dataset import Examples
from fedspec.simulation.networks import Architecture, Weights, copy_weights, weights_of


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    learning_rate: float
    momentum: float


def train_client(
    architecture: Architecture,
    recipe: Recipe,
    model: Weights,
    examples: Examples,
    own: Array,
    relabel: Array,
    generator: np.random.Generator,
) -> None:
    """Train `model` in place on the client's own examples, with each label y read as relabel[y]."""
    # With one thread, the bits do not depend on how many workers share the machine.
    torch.set_num_threads(1)
    network, local = architecture.holding(model), examples.take(own)
    descend(network, architecture.inputs(local.x), relabel[local.y], recipe, generator)
    copy_weights(weights_of(network), model)


def descend(
    network: nn.Module, x: torch.Tensor, y: Array, recipe: Recipe, generator: np.random.Generator
) -> None:
    """SGD on cross-entropy. Momentum starts from rest, so none leaks from round to round."""
    parameters = list(network.train().parameters())
    velocities = [torch.zeros_like(parameter) for parameter in parameters]
    # Batches of even size, so that a last one of a single example cannot upset BatchNorm.
    batches = max(1, min(-(-len(y) // recipe.batch_size), len(y) // 2))
    for _ in range(recipe.epochs):
        for batch in np.array_split(generator.permutation(len(y)), batches):
            logits = network(x[torch.from_numpy(batch)])
            loss = nn.functional.cross_entropy(logits, torch.from_numpy(y[batch]))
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
        torch.add(gradient, velocity, alpha=recipe.momentum, out=velocity)
        parameter.sub_(velocity, alpha=recipe.learning_rate)


def predict(architecture: Architecture, model: Weights, x: Array) -> Array:
    """The predicted classes, and −1 where a broken model gives no finite answer."""
    torch.set_num_threads(1)
    network = architecture.holding(model).eval()
    with torch.inference_mode():
        batches = [x[start : start + 250] for start in range(0, len(x), 250)]
        logits = np.concatenate(
            [network(architecture.inputs(b)).numpy(force=True) for b in batches]
        )
    return np.where(np.isfinite(logits).all(axis=1), logits.argmax(axis=1), -1)
