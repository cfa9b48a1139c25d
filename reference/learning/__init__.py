"""CMCL, MAML and MetaFed, in NumPy with the derivatives written out."""

from fedspec.reference.learning.attention import attention, attention_gradients
from fedspec.reference.learning.cmcl import cmcl, cmcl_gradient
from fedspec.reference.learning.correlation import adjacent_correlation
from fedspec.reference.learning.decorrelation import (
    covariance,
    decorrelate,
    eigenvector_transform,
    trace_gradient,
    trace_term,
)
from fedspec.reference.learning.maml import inner_step, meta_gradient, outer_step
from fedspec.reference.learning.metafed import metafed_round
from fedspec.reference.learning.network import forward, network_gradient, network_hessian_product
from fedspec.reference.learning.regulariser import gradient_term, gradient_term_gradient
from fedspec.reference.learning.softmax import cross_entropy, cross_entropy_gradient

__all__ = [
    "adjacent_correlation",
    "attention",
    "attention_gradients",
    "cmcl",
    "cmcl_gradient",
    "covariance",
    "cross_entropy",
    "cross_entropy_gradient",
    "decorrelate",
    "eigenvector_transform",
    "forward",
    "gradient_term",
    "gradient_term_gradient",
    "inner_step",
    "meta_gradient",
    "metafed_round",
    "network_gradient",
    "network_hessian_product",
    "outer_step",
    "trace_gradient",
    "trace_term",
]
