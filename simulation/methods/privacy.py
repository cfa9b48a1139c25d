"""Privacy accounts, by Opacus's Rényi accountant for the sampled Gaussian mechanism."""

import warnings
from functools import lru_cache

from fedspec.simulation.errors import BadExperiment

ORDERS = [1.25, 1.5, 2.5, 3.5, *range(2, 13), 14, 16, 20, 24, 32, 48, 64, 96, 128, 256]
"""Any orders give a valid bound. These are a sixth as many as Opacus's, and reach a smaller ε."""


@lru_cache(maxsize=10_000)
def noise_multiplier(epsilon: float, delta: float, sample_rate: float, steps: int) -> float:
    """The noise with which that many steps spend at most ε, and at least 99% of it."""
    from opacus.accountants.utils import get_noise_multiplier  # Slow to import.

    with warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            found = get_noise_multiplier(
                target_epsilon=epsilon,
                target_delta=delta,
                sample_rate=sample_rate,
                steps=steps,
                epsilon_tolerance=epsilon / 100,
                alphas=ORDERS,
            )
        except ValueError as error:
            raise BadExperiment(
                f"No noise is enough for epsilon = {epsilon:g} at delta = {delta:g}. Raise either."
            ) from error
    return float(found)


def epsilon_of(multiplier: float, delta: float, sample_rate: float, steps: int) -> float:
    from opacus.accountants import RDPAccountant

    accountant = RDPAccountant()
    accountant.history = [(multiplier, sample_rate, steps)] if steps else []
    # Opacus warns when the best order is its last, though the bound still holds.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return float(accountant.get_epsilon(delta, alphas=ORDERS))
