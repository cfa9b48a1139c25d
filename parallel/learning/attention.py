"""Multi-head attention on tensors, through torch's fused kernel."""

from torch import Tensor, nn

from fedspec.reference.learning.arguments import require_shape
from fedspec.reference.learning.attention import head_width


def attention(query: Tensor, key: Tensor, value: Tensor, weights: Tensor, heads: int) -> Tensor:
    """As the reference, with any leading batch axes.

    For a second derivative, call it within `twice_differentiable()`.
    """
    width = query.shape[-1]
    require_shape("weights", weights.shape, 4, width, width)
    require_shape("key", key.shape[-2:], None, width)
    require_shape("value", value.shape, *key.shape)
    q, k, v = (
        (rows @ weight).unflatten(-1, (heads, head_width(width, heads))).transpose(-2, -3)
        for rows, weight in zip((query, key, value), weights[:3], strict=True)
    )
    mixed = nn.functional.scaled_dot_product_attention(q, k, v)
    return mixed.transpose(-2, -3).flatten(-2) @ weights[3]
