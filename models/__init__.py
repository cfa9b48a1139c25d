"""Torch networks. In each, the last layer is a `Linear` named `output`."""

from fedspec.models.small import cnn, mlp

__all__ = ["cnn", "mlp"]
