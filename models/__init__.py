"""Torch networks. In each, the last layer is a `Linear` named `output`."""

from fedspec.models.attention import attention
from fedspec.models.small import cnn, mlp

__all__ = ["attention", "cnn", "mlp"]
