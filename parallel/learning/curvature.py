"""Forward passes whose gradients can be differentiated again, and quickly.

Torch's fused attention has no second derivative, and its second derivatives of convolution and
BatchNorm cost several times what the arithmetic needs. The values are the same here.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from fedspec.parallel.learning.kernels import aten, batch_norm, conv2d


@contextmanager
def twice_differentiable() -> Iterator[None]:
    """Run a forward pass in this, if its gradient is to be differentiated."""
    with sdpa_kernel(SDPBackend.MATH), _Substitute():
        yield


class _Substitute(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        ours = _KERNELS.get(func)
        result = ours(*args, **(kwargs or {})) if ours and _is_plain(args) else None
        return func(*args, **(kwargs or {})) if result is None else result


def _is_plain(args: tuple[Any, ...]) -> bool:
    """Whether this is a batch of images on a CPU, outside autocast: the case that was measured."""
    first = args[0] if args else None
    images = isinstance(first, Tensor) and first.is_cpu and first.ndim == 4
    return images and not torch.is_autocast_enabled("cpu")


def _by_selection(pool: Callable[..., tuple[Tensor, Tensor]]) -> Callable[..., Tensor | None]:
    """Max pooling as picking out fixed places, so that no zeros are sent back for its curvature."""

    def select(x: Tensor, *args: Any, return_indices: bool = False, **kwargs: Any) -> Tensor | None:
        if return_indices or not x.is_contiguous(memory_format=torch.channels_last):
            return None
        pooled: Tensor = _Selection.apply(x, lambda: pool(x, *args, **kwargs))  # type: ignore[no-untyped-call]
        return pooled

    return select


class _Selection(torch.autograd.Function):
    """It keeps only the places, so the large map that was pooled is freed at once."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, pool: Callable[[], tuple[Tensor, Tensor]]) -> Tensor:
        pooled, places = pool()
        ctx.save_for_backward(places)
        ctx.size = x.shape[2:]
        return pooled

    @staticmethod
    def backward(ctx: Any, above: Tensor) -> Any:
        (places,), (batch, channels) = ctx.saved_tensors, above.shape[:2]
        spread = above.new_zeros(batch, ctx.size.numel(), channels)
        spread.scatter_add_(1, places.flatten(2).mT, above.flatten(2).mT)
        return spread.view(batch, *ctx.size, channels).permute(0, 3, 1, 2), None


def _relu(x: Tensor, inplace: bool = False) -> Tensor | None:
    return None if inplace else aten.threshold_backward(x, x.detach(), 0)


_KERNELS: dict[Any, Callable[..., Tensor | None]] = {
    nn.functional.conv2d: conv2d,
    nn.functional.batch_norm: batch_norm,
    nn.functional.relu: _relu,
    nn.functional.max_pool2d: _by_selection(nn.functional.max_pool2d_with_indices),
    nn.functional.adaptive_max_pool2d: _by_selection(
        nn.functional.adaptive_max_pool2d_with_indices
    ),
}
