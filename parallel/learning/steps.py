"""The gradients of FedSAM, Per-FedAvg and private SGD. The reference has their equations."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from fedspec.parallel.learning.maml import meta_gradient
from fedspec.parallel.learning.network import Loss, Parameters, gradient_of, moved
from fedspec.reference.learning.arguments import not_negative, positive
from fedspec.reference.learning.methods.dp_fedavg import settle_privacy
from fedspec.reference.learning.methods.fedsam import TINY


def sam_gradient(
    parameters: Parameters, loss: Loss, rho: float = 0.05, network: nn.Module | None = None
) -> Parameters:
    """Given the `network`, the second pass leaves its BatchNorm statistics alone."""
    ascent = gradient_of(loss(parameters), parameters)
    norm = torch.stack([torch.linalg.vector_norm(g) for g in ascent.values()]).norm()
    worst = moved(parameters, ascent, not_negative("rho", rho) / (float(norm) + TINY))
    with buffers_kept(network):
        return gradient_of(loss(worst), worst)


def per_fedavg_gradient(
    parameters: Parameters,
    loss: Loss,
    outer_loss: Loss,
    curvature_loss: Loss,
    rate: float,
    delta: float = 1e-3,
) -> Parameters:
    delta = positive("delta", delta)
    first = meta_gradient(parameters, loss, rate, order="first-order", outer_loss=outer_loss)
    ahead, behind = moved(parameters, first, delta), moved(parameters, first, -delta)
    # Both sides of the difference must draw the same dropout mask.
    with torch.random.fork_rng({p.device for p in parameters.values() if p.is_cuda}):
        at_ahead = gradient_of(curvature_loss(ahead), ahead)
    at_behind = gradient_of(curvature_loss(behind), behind)
    scale = rate / (2 * delta)
    return {key: g.sub(at_ahead[key] - at_behind[key], alpha=scale) for key, g in first.items()}


def private_gradient(
    gradients: Iterable[Parameters],
    noise: Parameters,
    clip: float,
    noise_multiplier: float,
    expected_batch: float,
) -> Parameters:
    """`gradients` come in blocks, as from `example_gradients`, with the example as first axis."""
    clip, deviation, expected_batch = settle_privacy(clip, noise_multiplier, expected_batch)
    total = {key: deviation * draw for key, draw in noise.items()}
    for block in gradients:
        rows = {key: g.reshape(len(g), -1) for key, g in block.items()}
        norms = torch.stack([torch.linalg.vector_norm(g, dim=1) for g in rows.values()])
        factors: Tensor = clip / torch.linalg.vector_norm(norms, dim=0).clamp(min=clip)
        for key, g in rows.items():
            total[key] += (factors @ g).view(total[key].shape)
    return {key: value.div_(expected_batch) for key, value in total.items()}


@contextmanager
def buffers_kept(network: nn.Module | None) -> Iterator[None]:
    buffers = () if network is None else network.buffers()
    saved = [(buffer, buffer.clone()) for buffer in buffers]
    try:
        yield
    finally:
        for buffer, value in saved:
            buffer.copy_(value)
