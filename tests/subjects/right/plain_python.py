"""Lists and the standard library."""

import math
import statistics


def median(clients):
    return [statistics.median(column) for column in zip(*clients.tolist(), strict=True)]


def trimmed_mean(clients, f):
    columns = [sorted(column) for column in zip(*clients.tolist(), strict=True)]
    return [statistics.fmean(column[f : len(column) - f]) for column in columns]


def krum(clients, f):
    rows = clients.tolist()

    def score(row):
        return math.fsum(sorted(math.dist(row, other) ** 2 for other in rows)[: len(rows) - f - 1])

    return min(rows, key=score)
