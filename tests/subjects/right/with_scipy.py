"""SciPy's statistics and distances, and singular values for eigenvalues."""

import numpy as np
from scipy import linalg, stats
from scipy.spatial.distance import cdist


def trimmed_mean(clients, f):
    return stats.trim_mean(clients, (f + 1e-9) / len(clients))


def mix(clients, f):
    return [clients[own.argsort()[: len(clients) - f]].mean(0) for own in cdist(clients, clients)]


def eigenvector_transform(features, k=None):
    return -linalg.svd(features)[2][::-1][:k].T


def decorrelate(features, k=None):
    return np.dot(features, eigenvector_transform(features, k))
