"""The laws of learning hold on both sides, and each one catches a likely mistake."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import settings

from fedspec.parallel.learning import arrays
from fedspec.properties import LAWS, Subject, check_law, learning_laws, meta_laws, method_laws
from fedspec.properties.law import Law
from fedspec.reference import learning
from fedspec.reference.learning import methods

OURS = [
    value
    for module in (learning_laws, meta_laws, method_laws)
    for value in vars(module).values()
    if isinstance(value, Law)
]
SIDES = {"reference": learning, "methods": methods, "torch": arrays}


@pytest.mark.parametrize(
    ("side", "law", "operation"),
    [
        pytest.param(side, law, operation, id=f"{name}-{law.name}-{operation}")
        for name, side in SIDES.items()
        for law in OURS
        for operation in law.operations
        if hasattr(side, operation)
    ],
)
def test_law_holds(side, law, operation):
    verdict = check_law(Subject(side), law, operation, settings().max_examples // 2)
    assert verdict.held, verdict.failure
    assert verdict.examples > 0


def overriding(function, **forced):
    return lambda *given, **settings: function(*given, **settings | forced)


def strongest(z, k=None):
    return learning.eigenvector_transform(z)[:, ::-1][:, :k]


def through_the_eigenvectors(z, k=None):
    """What differentiating `eigh` does: it divides by the gaps between eigenvalues."""
    gaps = np.diff(np.linalg.eigvalsh(learning.covariance(z)))
    return learning.trace_gradient(z, k) + (np.nan if (gaps == 0).any() else 0)


def first_order(theta, gradient, product, rate, steps, order, outer):
    order = order.replace("second", "first")
    return learning.meta_gradient(theta, gradient, product, rate, steps, order, outer)


def plain_sum(gradients, noise, clip, multiplier, batch):
    return (gradients.sum(axis=0) + multiplier * clip * noise) / batch


MISTAKES = {
    "covariance-is-the-mean-outer-product": lambda z: learning.covariance(z - z.mean(axis=0)),
    "transform-is-orthonormal": lambda z, k: 0.5 * learning.eigenvector_transform(z, k),
    "no-orthonormal-matrix-has-a-lower-trace": strongest,
    "transform-spans-the-weakest-directions": strongest,
    "second-moment-is-diagonal": lambda z, k: z @ learning.eigenvector_transform(z).T[:, :k],
    "trace-is-the-sum-of-the-smallest-eigenvalues": overriding(learning.trace_term, k=None),
    "trace-gradient-survives-ties": through_the_eigenvectors,
    "trace-gradient-matches-finite-differences": lambda z, k: learning.trace_gradient(z, k) / 2,
    "holding-the-mean-gradient-constant-is-exact": lambda g, h: 2 * (g - np.mean(g, 0)).sum(0),
    "cmcl-agrees-with-the-reference": overriding(learning.cmcl, alpha=0, omega=0),
    "cmcl-gradient-matches-finite-differences": overriding(learning.cmcl_gradient, omega=0),
    "hessian-product-matches-finite-differences": overriding(
        learning.network_hessian_product, alpha=0
    ),
    "zero-weights-leave-cross-entropy": overriding(learning.cmcl, alpha=1e-3),
    "attention-is-one-head-and-one-query-at-a-time": lambda *a: learning.attention(*a[:4], 1),
    "attention-gradients-match-finite-differences": lambda *a: learning.attention_gradients(
        *a[:4], 1, a[5]
    ),
    "maml-has-its-closed-form-on-quadratics": first_order,
    "outer-step-of-reptile-reaches-the-mean": lambda *a: learning.outer_step(*a[:3]),
    "round-descends-the-loss-after-adaptation": overriding(
        learning.metafed_round, order="first-order"
    ),
    "round-agrees-with-the-reference": overriding(learning.metafed_round, weights=None),
    # From here on, each is what FedAvg would do in the step's place, where it has such a step.
    "sam-adds-the-curvature-along-the-gradient": lambda theta, gradient, rho: gradient(theta),
    "hessian-free-is-exact-on-quadratics": lambda theta, one, two, three, rate: two(theta),
    "feddecorr-is-the-mean-squared-correlation": lambda z: 0.0,
    "frame-is-equiangular": lambda classes, width, generator: np.eye(classes, width),
    "feddr-sees-only-angles-and-drift": lambda z, _, y, frame, beta: learning.cross_entropy(
        z @ frame.T, y
    ),
    "episode-loss-follows-the-global-margin": lambda *a, gamma=None: methods.episode_loss(
        *a[:4], gamma=a[5] if gamma is None else gamma
    ),
    "a-class-mean-is-given-its-class": lambda z, own, labels: np.arange(len(z)),
    "one-example-has-bounded-influence": plain_sum,
    "a-budget-counts-as-that-many-clients": lambda updates, epsilons: updates.mean(axis=0),
    "private-noise-off-the-public-line-is-removed": methods.weiavg,
    "noisier-clients-weigh-less": lambda updates: np.full(len(updates), 1 / len(updates)),
}


@pytest.mark.parametrize("name", [law.name for law in OURS])
def test_law_catches_its_mistake(name):
    law = LAWS[name]
    operation = "meta_gradient" if "meta_gradient" in law.operations else law.operations[0]
    subject = Subject(SimpleNamespace(**{operation: MISTAKES[name]}))
    verdict = check_law(subject, law, operation, examples=40, shrink=False)
    assert not verdict.held
    assert "Error:" not in verdict.failure
