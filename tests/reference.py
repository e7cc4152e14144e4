"""Slow, plain float64 references, and ways to compare with them."""

import itertools
import tracemalloc
from contextlib import nullcontext

import numpy as np
from scipy.spatial.distance import cdist


def rbf(a, b, gamma):
    return np.exp(-gamma * cdist(a, b, "sqeuclidean"))


def cloud(n, d=6, targets=3, seed=0):
    random = np.random.default_rng(seed)
    return random.standard_normal((n, d)), random.standard_normal((n, targets))


def min_norm(K, y, ridge=0.0):
    return np.linalg.pinv(K + ridge * np.eye(len(K)), rcond=1e-12, hermitian=True) @ y


def residual(K, alpha, y, ridge=0.0):
    return np.linalg.norm(K @ alpha + ridge * alpha - y) / np.linalg.norm(y)


def refits(K, y, ridge=0.0):
    """Leave-one-out by n real fits."""
    others = [np.delete(np.arange(len(K)), i) for i in range(len(K))]
    return np.array(
        [K[i, o] @ min_norm(K[np.ix_(o, o)], y[o], ridge) for i, o in enumerate(others)]
    )


def assert_close(actual, expected, tolerance=1e-8):
    """Relative to the largest entry."""
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def interrupting(stage, steps, action):
    """A progress listener that raises what `action` gives, some steps into a stage."""
    count = itertools.count(1)

    def advance(_):
        if next(count) == steps:
            raise action()

    return lambda label, _: nullcontext(advance if label.startswith(stage) else lambda _: None)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
