"""Choose gamma and the ridge from the training data alone."""

import os
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import train_test_split

from interp.arguments import check_number
from interp.backends.arrays import Array, to_host
from interp.errors import InputError, SingularWarning
from interp.estimators.base import Interpolator
from interp.estimators.preparation import resolve_kernel
from interp.progress import track
from interp.solver import Report
from interp.solver.checks import as_input_error, check_finite

# The default grids: multiples of gamma="scale", and of the mean of K's diagonal.
GAMMA_FACTORS = (1 / 64, 1 / 16, 1 / 4, 1 / 2, 1.0, 2.0, 4.0, 16.0)
RIDGE_FACTORS = (0.0, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)


@dataclass(frozen=True)
class Candidate:
    """A setting, with its held-out error and the mean squared error of its held-out scores."""

    gamma: float | None
    ridge: float
    error: float
    squared_error: float
    report: Report


@dataclass(frozen=True)
class Selection:
    """`model` has the `best` setting and is fitted on all rows. `path` is every setting tried."""

    model: Interpolator
    best: Candidate
    path: tuple[Candidate, ...]
    criterion: str

    @property
    def at_edge(self) -> bool:
        """Whether a better setting may lie outside the grid."""
        gammas = sorted({candidate.gamma or 0.0 for candidate in self.path})
        ridges = [c.ridge for c in self.path if c.gamma == self.best.gamma]
        gamma_edge = len(gammas) > 1 and self.best.gamma in (gammas[0], gammas[-1])
        return gamma_edge or (len(ridges) > 1 and self.best.ridge == max(ridges))

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the error against the ridge, a line for each gamma, to a PNG, PDF or SVG file."""
        from interp.estimators.path_plot import plot_path

        points = [(c.gamma, c.ridge, c.error) for c in self.path]
        quantity = "error rate" if is_classifier(self.model) else "mean squared error"
        plot_path(points, self.path.index(self.best), f"{self.criterion} {quantity}", path)


def select(
    estimator: Interpolator,
    X: Any,
    y: Any,
    *,
    gammas: Sequence[float | str] | None = None,
    ridges: Sequence[float] | None = None,
    validation: float | None = None,
    seed: int = 0,
) -> Selection:
    """Try every gamma with every ridge, and fit the best on all rows.

    The error is exact leave-one-out or, if `validation` is a share such as 0.2, that on a seeded
    split. Ties go to the smaller squared error. `estimator` gives the other parameters, and is
    not changed.
    """
    if estimator.checkpoint is not None:
        raise InputError("a checkpoint holds one fit, and a selection is many: leave it out")
    for name, grid in (("gammas", gammas), ("ridges", ridges)):
        if grid is not None and (np.ndim(grid) != 1 or not len(grid)):
            raise InputError(f"{name} must be a list of at least one value, not {grid!r}")
    for ridge in ridges if ridges is not None else ():
        check_number("ridge", ridge, least=0)
    for gamma in gammas if gammas is not None else ():
        resolve_kernel(estimator.get_params(deep=False) | {"gamma": gamma}, 1, 1.0)

    template, train, held_out = _rows(estimator, X, y, validation, seed)
    has_gamma = isinstance(template.kernel, str) and hasattr(
        resolve_kernel(template.get_params(deep=False), 1, 1.0), "gamma"
    )
    if gammas is None and has_gamma:
        probe = template._blank().set_params(gamma="scale")
        probe._factorize(*train)
        gammas = [probe.gamma_ * factor for factor in GAMMA_FACTORS]
    elif gammas is None or not has_gamma:
        gammas = [template.gamma]

    path = []
    count = len(gammas) * len(RIDGE_FACTORS if ridges is None else ridges)
    with warnings.catch_warnings(), track("Selecting", count) as advance:
        # Each candidate's report has its rank and residual, and the final fit warns for itself.
        warnings.simplefilter("ignore", SingularWarning)
        for gamma in gammas:
            model = template._blank().set_params(gamma=gamma, keep_factor=True)
            for candidate in _ridge_path(model, train, held_out, ridges):
                path.append(candidate)
                advance(1)
            del model

    best = min(path, key=lambda candidate: (candidate.error, candidate.squared_error))
    chosen = {"ridge": best.ridge} | ({"gamma": best.gamma} if has_gamma else {})
    final = estimator._blank().set_params(**chosen).fit(X, y)
    # A margin bound needs to know.
    final.gamma_selected_ = has_gamma
    return Selection(final, best, tuple(path), "validation" if held_out else "leave-one-out")


Rows = tuple[Array, Array]


def _rows(
    estimator: Interpolator, X: Any, y: Any, validation: float | None, seed: int
) -> tuple[Interpolator, Rows, Rows | None]:
    """Split the data, and compute the features once, fitted on the training part only."""
    template, backend = estimator._blank(), estimator._backend()
    X = template._checked_x(X, reset=True)
    check_finite(X, "X")
    y = template._checked_y(y, len(X))
    if len(X) < 2:
        raise InputError("selection needs at least two rows")
    parts = [(X, y)]
    if validation is not None:
        train, held = _split(y, validation, is_classifier(template), seed)
        columns = train if template._precomputed else slice(None)
        parts = [(X[rows][:, columns], y[rows]) for rows in (train, held)]
    template._prepare(*parts[0], backend)
    features, template = template._feature_map, template._blank()
    if not features.streamed:
        parts = [(features(rows, backend), targets) for rows, targets in parts]
        template.set_params(features=None)
    return template, parts[0], parts[1] if validation is not None else None


@as_input_error()
def _split(y: Array, share: float, by_class: bool, seed: int) -> list[Array]:
    if not 0 < share < 1:
        raise InputError(f"validation must be a share between 0 and 1, not {share}")
    if by_class:
        counts = np.unique(y, return_counts=True)[1]
        by_class = counts.min() > 1 and len(counts) <= int(min(share, 1 - share) * len(y))
    rows = np.arange(len(y))
    parts = train_test_split(
        rows, test_size=share, random_state=seed, stratify=y if by_class else None
    )
    return [np.sort(part) for part in parts]


def _ridge_path(
    model: Interpolator, train: Rows, held_out: Rows | None, ridges: Sequence[float] | None
) -> Iterator[Candidate]:
    """K is built once for all ridges."""
    factorization, y = model._factorize(*train)
    if ridges is None:
        size = float(factorization.system.diagonal.mean()) or 1.0
        ridges = [float(f"{size * factor:.3g}") for factor in RIDGE_FACTORS]
    for ridge in ridges:
        started = time.perf_counter()
        factorization.set_ridge(ridge)
        if held_out is None:
            factorization.exact_factor()
        model._commit(factorization, y, started)
        scores = to_host(model.scores(held_out[0]) if held_out else model.loo_scores())
        truth = to_host(held_out[1] if held_out else y)
        wanted = truth[:, None] == model.classes_ if is_classifier(model) else truth
        error = model.error(truth, model._decode(scores))
        squared = float(np.mean((scores - wanted) ** 2))
        yield Candidate(model.gamma_, float(ridge), error, squared, model.report_)
