"""One client at a time, with running means."""

import numpy as np


def mean(clients, weights=None):
    total, value = 0.0, np.zeros(clients.shape[1])
    for client, weight in zip(
        clients, [1] * len(clients) if weights is None else weights, strict=True
    ):
        if weight:
            value = (total * value + weight * client.astype(float)) / (total + weight)
            total += weight
    return value


def inner_step(theta, gradient, rate, steps=1):
    for _ in range(steps):
        theta -= rate * gradient(theta)
    return theta


def meta_gradient(theta, gradient, hvp, rate, steps=1, order="second-order", outer_gradient=None):
    """The Jacobian of the inner steps is carried forward, where the reference goes backward."""
    point, jacobian = theta, np.eye(len(theta))
    for _ in range(steps):
        jacobian = jacobian - rate * np.transpose([hvp(point, own) for own in jacobian.T])
        point = point - rate * gradient(point)
    outer = (outer_gradient or gradient)(point)
    return {"second-order": outer @ jacobian, "first-order": outer, "reptile": theta - point}[order]
