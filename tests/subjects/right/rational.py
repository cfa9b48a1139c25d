"""Exact arithmetic, and only the `exact` mode."""

from fractions import Fraction


def pivots(clients, mode="numerical"):
    if mode != "exact":
        raise NotImplementedError("it has only the exact mode")
    basis, found = [], []
    for position, row in enumerate(clients.tolist()):
        rest = list(map(Fraction, row))
        for lead, vector in basis:
            rest = [a - rest[lead] * b for a, b in zip(rest, vector, strict=True)]
        if leads := [at for at, value in enumerate(rest) if value]:
            basis.append((leads[0], [value / rest[leads[0]] for value in rest]))
            found.append(position)
    return found


def rank(clients, mode="numerical"):
    return len(pivots(clients, mode))


def mean(clients):
    return [float(sum(map(Fraction, column)) / len(column)) for column in clients.T.tolist()]
