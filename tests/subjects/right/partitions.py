"""Selection in place of sorting. Ties fall to the last client, and inputs are overwritten."""

import numpy as np


def median(clients):
    middle = [(len(clients) - 1) // 2, len(clients) // 2]
    clients.partition(middle, axis=0)
    low, high = clients[middle]
    return low + (high - low) / 2


def multi_krum(clients, f, m=None):
    x, n = clients[::-1], len(clients)
    distances = np.array([np.square(x - own).sum(axis=1) for own in x])
    scores = np.partition(distances, n - f - 2)[:, : n - f - 1].sum(axis=1)
    m = m or n - f
    kept = np.argpartition(scores, m - 1)[:m]
    return {"value": x[kept].sum(axis=0) * (1 / m), "kept": np.sort(n - 1 - kept)}
