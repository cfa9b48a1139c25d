"""Telling from a client's logits on the trusted set whether it has swapped two labels."""

from typing import NamedTuple

import numpy as np

from fedspec.reference.defences.weighing import balanced_loss
from fedspec.reference.layout import Array

ENOUGH_EXAMPLES = 10

MANY_PAIRS = 100
"""Among more, nearly all are innocent, so their spread is a floor for the noise."""


class Suspicion(NamedTuple):
    """(K, K) matrices, with a value for each pair of classes a < b and −∞ elsewhere."""

    plain: Array
    """For a pair that is already in question."""

    cautious: Array
    """Less the noise that the largest of so many values would show for an honest client."""


def suspicion(before: Array, after: Array, labels: Array) -> Suspicion:
    """How strongly a change of logits says that each pair of classes was swapped.

    Let C[c, r] be the mean change of logit r on trusted class c. A pair's margin M is the mean of
    (logit a − logit b) on class a, plus that of (logit b − logit a) on class b.

        taught   = min(−ΔM, 2·max(C[a, b] − C[b, b]⁺, C[b, a] − C[a, a]⁺))
        reversal = −M′ − ΔM⁺ − se(M′),  where M′ is the margin after and se a standard error
        plain    = (max(taught, reversal) − se(ΔM)) / (|M| + 2·spread of the change)
        cautious = plain − z·se(M′) / (|M| + 2·spread)
        z        = (√(2·ln(number of pairs)) − 0.6) · min(1, loss after / ln K)

    An honest client that lacks both classes also narrows their margin, by forgetting. Only a swap
    raises one class's logit on the other class, or leaves the margin reversed. z grows with the
    number of pairs, and with the loss, because a weak model has many pairs wrong by chance.

    Example:
        >>> labels, before = np.arange(3), np.zeros((3, 3))
        >>> (suspicion(before, np.eye(3)[[1, 0, 2]], labels).cautious > 0).tolist()[0]
        [False, True, False]
    """
    classes = before.shape[1]
    members = labels == np.arange(classes)[:, np.newaxis]
    change = after - before
    change -= change.mean(axis=1, keepdims=True)
    margin, _ = margins(before, labels, members)
    final, final_error = margins(after, labels, members)
    widening, error = margins(change, labels, members)
    rise = class_means(change, members)
    beyond = rise - np.maximum(0, rise.diagonal())
    taught = np.minimum(-widening, 2 * np.maximum(beyond, beyond.T))
    reversal = -final - np.maximum(0, widening) - final_error
    evidence = np.maximum(taught, reversal) - error
    ignorance = min(1, float(balanced_loss(after, labels)) / np.log(max(2, classes)))
    z = ignorance * max(0, np.sqrt(2 * np.log(max(1, classes * (classes - 1) / 2))) - 0.6)
    scale = np.abs(margin) + 2 * np.sqrt(change.var(axis=0).mean())
    judged = np.triu(np.outer(*[members.any(axis=1)] * 2), 1) & (scale > 0)
    plain = np.divide(evidence, scale, np.full_like(scale, -np.inf), where=judged)
    noise = np.divide(final_error, scale, np.zeros_like(scale), where=judged)
    if judged.sum() > MANY_PAIRS:
        noise = np.maximum(noise, plain[judged].std())
    return Suspicion(plain, plain - z * noise)


def margins(logits: Array, labels: Array, members: Array) -> tuple[Array, Array]:
    """Every pair's margin, and its standard error."""
    leads = logits[np.arange(len(labels)), labels, np.newaxis] - logits
    means = class_means(leads, members)
    counts = np.maximum(1, members.sum(axis=1, keepdims=True))
    squares = members @ (leads - means[labels]) ** 2
    # Two examples say little of their variance, so a small class borrows that of all classes.
    pooled = squares.mean(axis=1).sum() / max(1, (counts - 1).sum())
    borrowed = np.maximum(0, ENOUGH_EXAMPLES - counts)
    variances = (squares + borrowed * pooled) / (counts - 1 + borrowed) / counts
    return means + means.T, np.sqrt(variances + variances.T)


def class_means(values: Array, members: Array) -> Array:
    return np.asarray(members @ values / np.maximum(1, members.sum(axis=1, keepdims=True)))
