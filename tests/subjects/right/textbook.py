"""The shortest NumPy, in the dtype of its input."""

import numpy as np


def mean(clients, weights=None):
    return np.average(clients, axis=0, weights=weights)


def median(clients):
    return np.median(clients, axis=0)


def trimmed_mean(clients, f):
    return np.sort(clients, axis=0)[f : len(clients) - f].mean(axis=0)


def _scores(clients, neighbours):
    distances = ((clients[:, None] - clients) ** 2).sum(axis=2)
    return np.sort(distances)[:, 1 : neighbours + 1].sum(axis=1)


def krum(clients, f):
    return clients[_scores(clients, len(clients) - f - 2).argmin()]


def bulyan(clients, f):
    left, picked = list(range(len(clients))), []
    while len(left) > 2 * f:
        picked.append(left.pop(_scores(clients[left], max(1, len(left) - f - 2)).argmin()))
    kept = clients[picked]
    nearest = np.argsort(abs(kept - np.median(kept, axis=0)), axis=0)[: len(kept) - 2 * f]
    return np.take_along_axis(kept, nearest, axis=0).mean(axis=0)
