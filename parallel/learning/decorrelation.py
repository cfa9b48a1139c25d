"""The features' second moment and CMCL's trace term, on tensors."""

import torch
from torch import Tensor

from fedspec.reference.learning.arguments import require_shape
from fedspec.reference.learning.decorrelation import settle_k
from fedspec.reference.learning.metafed import require_differentiable


def covariance(features: Tensor) -> Tensor:
    """ZᵀZ/B, in at least float32."""
    z = widened(features)
    return z.T @ z / len(z)


def eigenvector_transform(features: Tensor, k: int | None = None) -> Tensor:
    """The eigenvectors of the k smallest eigenvalues. No gradient flows through them."""
    moment = covariance(features.detach())
    eigenvectors: Tensor = torch.linalg.eigh(moment).eigenvectors
    return eigenvectors[:, : settle_k(k, len(moment))]


def decorrelate(features: Tensor, k: int | None = None) -> Tensor:
    """ZW, with W held constant."""
    return widened(features) @ eigenvector_transform(features, k)


def trace_term(features: Tensor, k: int | None = None) -> Tensor:
    """The sum of the k smallest eigenvalues of ZᵀZ/B, with a gradient that is always finite.

    With k = p it needs no decomposition. A smaller k takes the p − k strongest directions out of
    Z, by an SVD that costs B²p and not p³; it refuses to be differentiated twice.
    """
    z = widened(features)
    strongest = z.shape[1] - settle_k(k, z.shape[1])
    if not strongest:
        return z.square().sum() / len(z)
    # A model that has diverged should give a NaN loss, not an error from LAPACK.
    known = z.detach().nan_to_num(0.0, 0.0, 0.0)
    directions = torch.linalg.svd(known, full_matrices=False).Vh[:strongest]
    term: Tensor = (z - z @ directions.T @ directions).square().sum() / len(z)
    if term.requires_grad:
        term.register_hook(_refuse_a_second_derivative)  # type: ignore[no-untyped-call]
    return term


def widened(features: Tensor) -> Tensor:
    require_shape("features", features.shape, None, None)
    return features.to(torch.promote_types(features.dtype, torch.float32))


def _refuse_a_second_derivative(_: Tensor) -> None:
    # Within a backward pass, gradients are enabled only by `create_graph`.
    if torch.is_grad_enabled():
        require_differentiable("second-order", alpha=1, omega=0, partial_trace=True)
