"""Each example's own gradient, which private training clips."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from fedspec.parallel.learning.maml import Criterion
from fedspec.parallel.learning.network import Parameters, logits_of, trainable
from fedspec.reference.errors import BadInput

BLOCK = 2**22
"""About the most gradient entries that are held at once."""


def example_gradients(
    network: nn.Module,
    inputs: Tensor,
    labels: Tensor,
    criterion: Criterion = nn.functional.cross_entropy,
) -> Iterator[Parameters]:
    """Blocks of gradients, with the example as first axis. An empty batch gives no block."""
    require_independent_examples(network)
    parameters = {key: p.detach() for key, p in trainable(network).items()}
    size = max(1, BLOCK // sum(p.numel() for p in parameters.values()))

    def loss(point: Parameters, x: Tensor, y: Tensor) -> Tensor:
        return criterion(logits_of(network, x[None], point), y[None])

    each = torch.vmap(torch.func.grad(loss), in_dims=(None, 0, 0), randomness="different")
    for start in range(0, len(labels), size):
        yield each(parameters, inputs[start : start + size], labels[start : start + size])


def require_independent_examples(network: nn.Module) -> None:
    if any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in network.modules()):
        raise BadInput(
            "BatchNorm mixes the examples of a batch, so none has a gradient of its own to clip. "
            "Use a network without it, such as mlp or attention."
        )
