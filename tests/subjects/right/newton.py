"""The geometric median by a test of each client, and then Newton's method."""

import numpy as np


def _pull(x, z):
    """The net pull on z, the directions and distances behind it, and how many clients are at z."""
    distances = np.linalg.norm(x - z, axis=1)
    apart = distances > 0
    directions = (x - z)[apart] / distances[apart, None]
    return directions.sum(axis=0), directions, distances[apart], (~apart).sum()


def _gain(x, z, step):
    """How much the step lowers the total distance, in a form that no outlier swamps."""
    lengths = np.linalg.norm(x - z, axis=1) + np.linalg.norm(x - z - step, axis=1)
    return ((2 * (x - z) - step) @ step / np.maximum(lengths, 1e-300)).sum()


def geometric_median(clients):
    origin = np.median(clients.astype(np.float64), axis=0)
    # The answer lies in the span of the clients' offsets.
    basis = np.linalg.qr((clients - origin).T)[0]
    x = np.array([own @ basis for own in clients - origin])
    for client, z in zip(clients, x, strict=True):
        pull, _, _, there = _pull(x, z)
        if np.linalg.norm(pull) <= there + 1e-9:
            return client
    z = np.zeros(x.shape[1])
    for _ in range(500):
        pull, directions, distances, there = _pull(x, z)
        if np.linalg.norm(pull) <= 1e-9:
            break
        weight = (1 / distances).sum()
        hessian = weight * (1 + 1e-12) * np.eye(len(z)) - (directions.T / distances) @ directions
        newton = np.linalg.solve(hessian, pull)
        steps = [
            pull / weight * (1 - there / np.linalg.norm(pull)),
            newton,
            newton / 4,
            newton / 32,
        ]
        z = z + max(steps, key=lambda step: _gain(x, z, step))
    return origin + basis @ z
