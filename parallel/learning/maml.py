"""MAML's steps for any network, in any training loop."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor, nn

from fedspec.parallel.learning.cmcl import CMCL
from fedspec.parallel.learning.curvature import twice_differentiable
from fedspec.parallel.learning.network import (
    Batch,
    Loss,
    Parameters,
    gradient_of,
    logits_of,
    moved,
    trainable,
)
from fedspec.reference.learning.arguments import not_negative
from fedspec.reference.learning.maml import require_order
from fedspec.reference.learning.metafed import require_differentiable
from fedspec.reference.preconditions import whole_number

Criterion = Callable[[Tensor, Tensor], Tensor]


def inner_step(parameters: Parameters, loss: Loss, rate: float, steps: int = 1) -> Parameters:
    """The adapted parameters, as new tensors with no history."""
    return _adapt(parameters, loss, rate, steps, record=False)[0]


def meta_gradient(
    parameters: Parameters,
    loss: Loss,
    rate: float,
    steps: int = 1,
    order: str = "second-order",
    outer_loss: Loss | None = None,
) -> Parameters:
    """As the reference, from losses that are functions of the parameters.

    >>> w = {"w": torch.tensor(1.0, requires_grad=True)}
    >>> meta_gradient(w, lambda p: p["w"] ** 2 / 2, rate=0.1)
    {'w': tensor(0.8100)}
    """
    require_order(order)
    adapted, path = _adapt(parameters, loss, rate, steps, record=order == "second-order")
    if order == "reptile":
        return {key: p.detach() - adapted[key].detach() for key, p in parameters.items()}
    result = gradient_of((outer_loss or loss)(adapted), adapted)
    while path:
        point, gradient = path.pop()
        # A gradient that is constant has no graph, and adds nothing to the Hessian.
        if curved := [key for key in gradient if gradient[key].requires_grad]:
            outputs, along = [gradient[key] for key in curved], [result[key] for key in curved]
            product = torch.autograd.grad(outputs, [*point.values()], along, materialize_grads=True)
            result = {k: result[k].sub(h, alpha=rate) for k, h in zip(point, product, strict=True)}
    return result


def meta_backward(
    network: nn.Module,
    support: Batch,
    query: Batch,
    rate: float,
    loss: CMCL | Criterion = nn.functional.cross_entropy,
    steps: int = 1,
    order: str = "second-order",
) -> None:
    """Add one task's meta-gradient to each parameter's `grad`, as `backward` adds a gradient.

    An optimiser's next step is then the outer step. `loss` is a `CMCL`, or any function of the
    network's output and the labels.
    """
    if isinstance(loss, CMCL):
        require_differentiable(order, loss.alpha, loss.omega, partial_trace=False)
        inner: Callable[[Parameters | None], Tensor] = partial(loss.inner, network, *support)
        outer: Loss = partial(loss, network, *query)
    else:
        inner, outer = loss_on(network, support, loss), loss_on(network, query, loss)
    parameters = trainable(network)

    def inner_loss(point: Parameters) -> Tensor:
        # Standing in for the network's own parameters costs as much as a small forward pass.
        return inner(None if point is parameters else point)

    gradient = meta_gradient(parameters, inner_loss, rate, steps, order, outer)
    torch.autograd.backward([*parameters.values()], [*gradient.values()])


def loss_on(
    network: nn.Module, batch: Batch, criterion: Criterion = nn.functional.cross_entropy
) -> Callable[[Parameters | None], Tensor]:
    """The loss of one batch, as a function of the parameters. None stands for the network's own."""
    return lambda parameters: criterion(logits_of(network, batch[0], parameters), batch[1])


def _adapt(
    point: Parameters, loss: Loss, rate: float, steps: int, record: bool
) -> tuple[Parameters, list[tuple[Parameters, Parameters]]]:
    """The adapted parameters and, if asked, each point on the way with its gradient's graph."""
    path, rate = [], not_negative("rate", rate)
    for _ in range(whole_number("steps", steps, least=1)):
        with twice_differentiable() if record else nullcontext():
            value = loss(point)
        gradient = gradient_of(value, point, create_graph=record)
        if record:
            path.append((point, gradient))
        point = moved(point, gradient, -rate)
    return point, path
