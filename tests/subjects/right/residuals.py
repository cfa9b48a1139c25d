"""FedLAD by reducing each client against the earlier pivots, with no full elimination."""

import numpy as np


def pivots(clients):
    eps, found, basis = np.finfo(clients.dtype).eps, [], []
    rows = clients.astype(np.float64)
    sizes = abs(rows).max(axis=1)
    for position, row in enumerate(rows):
        rest, recipe = row, np.eye(len(rows))[position]
        for lead, vector, its_recipe in basis:
            rest, recipe = rest - rest[lead] * vector, recipe - rest[lead] * its_recipe
        rounding = 8 * float(eps) + 2 * len(found) * 2.0**-52
        lead = abs(rest).argmax()
        if abs(rest[lead]) > min(rounding * (abs(recipe) @ sizes), 1e-5 * sizes[position]):
            basis.append((lead, rest / rest[lead], recipe / rest[lead]))
            found.append(position)
    return found


def fedlad(clients):
    kept = pivots(clients)
    return clients[kept].mean(axis=0) if kept else np.zeros_like(clients[0])
