"""Casts everything to float32, and does not say so."""

import numpy as np


def _single(values):
    return np.asarray(values, np.float32)


def mean(updates, weights=None):
    shares = np.ones(len(updates), np.float32) if weights is None else _single(weights)
    return (shares / shares.sum()) @ _single(updates)


def multi_krum(updates, attackers, m=None):
    x, n = _single(updates), len(updates)
    distances = np.linalg.norm(x[:, None] - x, axis=2) ** 2
    np.fill_diagonal(distances, np.inf)
    scores = np.sort(distances)[:, : n - attackers - 2].sum(axis=1)
    return x[np.argsort(scores)[: m or n - attackers]].mean(axis=0)


def mix(updates, f):
    x = _single(updates)
    nearest = np.argsort(((x[:, None] - x) ** 2).sum(axis=2))[:, : len(x) - f]
    return x[nearest].mean(axis=1)


def trace_term(features, k=None):
    z = _single(features)
    return np.linalg.eigvalsh(z.T @ z / len(z))[:k].sum()


def attention(query, key, value, weights, heads):
    q, k, v = (
        (_single(x) @ w).reshape(len(x), heads, -1)
        for x, w in zip((query, key, value), _single(weights), strict=False)
    )
    scores = np.einsum("thc,shc->hts", q, k) / np.float32(q.shape[2] ** 0.5)
    shares = np.exp(scores - scores.max(axis=2, keepdims=True))
    shares /= shares.sum(axis=2, keepdims=True)
    return np.einsum("hts,shc->thc", shares, v).reshape(len(q), -1) @ _single(weights[3])
