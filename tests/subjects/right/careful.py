"""The input policy for arrays, in few lines. It passes the strict level too."""

from fractions import Fraction
from types import SimpleNamespace

import numpy as np


class Refusal(ValueError):
    def __init__(self, code):
        self.code = code


def _screened(clients, f, spare):
    if not len(clients):
        raise Refusal("no_clients")
    if not isinstance(f, int) or f < 0:
        raise Refusal("bad_parameter")
    if len(clients) < 2 * f + spare:
        raise Refusal("too_few_clients")
    good = [at for at, row in enumerate(clients) if np.isfinite(row).all()]
    if len(good) < spare:
        raise Refusal("too_few_survivors")
    return good, min(f, (len(good) - spare) // 2)


def trimmed_mean(clients, f):
    good, f = _screened(clients, f, spare=1)
    middle = np.sort(clients[good], axis=0)[f : len(good) - f]
    means = [float(sum(map(Fraction, column)) / len(column)) for column in middle.T.tolist()]
    rejected = {at: "not finite" for at in range(len(clients)) if at not in good}
    return SimpleNamespace(value=np.array(means, clients.dtype), kept=good, rejected=rejected, f=f)
