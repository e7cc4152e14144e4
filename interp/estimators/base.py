"""What the classifier and the regressor share: fitting, and using the factor again."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from interp.arguments import check_number
from interp.backends import Backend
from interp.backends.arrays import Array, like, namespace, on_gpu
from interp.errors import InputError
from interp.estimators.parameters import Parameters
from interp.estimators.preparation import (
    PRECOMPUTED,
    AnyKernel,
    FeatureMap,
    job_for,
    resolve_kernel,
)
from interp.kernels import Kernel
from interp.solver import Plan, Report, Solution, queries
from interp.solver.checks import as_input_error, check_finite, real_array
from interp.solver.factorization import Factorization
from interp.solver.gram import Gram, blocks_of
from interp.solver.places import Places
from interp.solver.plan import Planner, budget_for


@dataclass(frozen=True)
class CurvePoint:
    """A fit on the first `n` training rows, and its error on the test rows."""

    n: int
    ridge: float
    error: float
    report: Report


class Transient:
    """What a model can rebuild. A pickle or a copy of it is empty."""

    def __init__(self) -> None:
        self.gram: Gram | None = None
        self.factorization: Factorization | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Transient, ()


class Interpolator(Parameters):
    __doc__ = Parameters.__doc__

    kernel_: AnyKernel
    report_: Report
    X_fit_: Array
    _feature_map: FeatureMap
    _transient: Transient

    def plan(self, X: Any, y: Any, *, loo: bool = False) -> Plan:
        """What `fit` would do and need. It changes nothing, and refuses what `fit` would.

        With `loo`, it also refuses a job whose leave-one-out would not fit in memory.
        """
        planner = self._blank()._prepare(X, y, self._backend())[2]
        plan = planner.plan(self.ridge)
        if loo:
            planner.exact_methods(self.ridge)
        return plan

    def fit(self, X: Any, y: Any) -> Self:
        """Solve for α. If that fails, the model stays as it was."""
        started = time.perf_counter()
        if self.__sklearn_is_fitted__():
            self._transient.factorization = None
        fresh = self._blank()
        fresh._commit(*fresh._factorize(X, y), started)
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        self.__dict__.update(vars(fresh))
        return self

    def refit(self, y: Any = None) -> Self:
        """Solve again on the same rows, for new targets or the present `ridge`."""
        started = time.perf_counter()
        check_is_fitted(self)
        check_number("ridge", self.ridge, least=0)
        y = self._y if y is None else self._checked_y(y, len(self._y))
        factorization = self._take_factorization(self.ridge)
        self._commit(factorization, y, started)
        return self

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Add rows. The result is that of a fit on all rows, with the first fit's kernel."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y)
        started, backend = time.perf_counter(), self._backend()
        check_number("ridge", self.ridge, least=0)
        if self._precomputed:
            raise InputError("partial_fit needs the kernel itself, not kernel='precomputed'")
        new = like(self._new_rows(X, backend), self.X_fit_)
        y = self._joined_y(self._checked_y(y, len(new)))
        rows = namespace(new).concatenate([self.X_fit_, new])
        gram = self._feature_map.gram(rows, self.kernel_)
        if (factorization := self._take_kept()) is None:
            factorization = self._new_factorization(gram, self.ridge, y)
        else:
            factorization.set_ridge(self.ridge)
            factorization.extend(gram)
        self._commit(factorization, y, started)
        return self

    def scores(self, X: Any) -> Array:
        """k(X, training rows) @ α."""
        check_is_fitted(self)
        scores = self._predict_with(X, self._weights.reshape(len(self._weights), -1))
        return scores.reshape(-1, *self._weights.shape[1:])

    def scores_with(self, X: Any, coefficients: Array) -> Array:
        """k(X, training rows) @ coefficients: several refits' α, side by side, in one pass."""
        check_is_fitted(self)
        coefficients = real_array(coefficients, "coefficients")
        if coefficients.ndim != 2 or len(coefficients) != len(self._weights):
            raise InputError(
                f"coefficients must be a matrix of {len(self._weights):,} rows, "
                f"not of shape {coefficients.shape}"
            )
        return self._predict_with(X, coefficients.astype(np.float64, copy=False))

    def predict(self, X: Any) -> Array:
        return self._decode(self.scores(X))

    def train_predict(self) -> Array:
        """The predictions for the training rows, which the fit has computed already."""
        check_is_fitted(self)
        return self._decode(self.train_scores_)

    def predict_std(self, X: Any) -> Array:
        """The power function: a Gaussian process's posterior standard deviation at each row."""
        check_is_fitted(self)
        rows = self._new_rows(X, self._backend())
        factorization = self._take_factorization(self._ridge)
        deviation = queries.standard_deviation(factorization, rows)
        self._put_back(factorization)
        return like(deviation, X)

    def loo_scores(self) -> Array:
        """For each training row, the scores of a model fitted on all the others."""
        check_is_fitted(self)
        targets = self._targets(self._y)
        factorization = self._take_factorization(self._ridge)
        scores = queries.leave_one_out(factorization, targets.reshape(len(targets), -1))
        self._put_back(factorization)
        return like(scores, self.dual_coef_).reshape(targets.shape)

    def loo_predict(self) -> Array:
        """Exact leave-one-out predictions, at zero ridge too."""
        return self._decode(self.loo_scores())

    def learning_curve(self, X: Any, y: Any, sizes: Sequence[int]) -> list[CurvePoint]:
        """The error on (X, y) of fits on the first `sizes` training rows, all from one factor."""
        check_is_fitted(self)
        for size in sizes:
            check_number("each size", size, whole=True)
            if size > len(self._y):
                raise InputError(f"size {size} is more than the {len(self._y)} training rows")
        return self._curve(X, y, [(int(size), self._ridge) for size in sizes])

    def ridge_curve(self, X: Any, y: Any, ridges: Sequence[float]) -> list[CurvePoint]:
        """The error on (X, y) of a fit with each ridge, from one Gram matrix."""
        check_is_fitted(self)
        for ridge in ridges:
            check_number("each ridge", ridge, least=0)
        return self._curve(X, y, [(len(self._y), float(ridge)) for ridge in ridges])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its features to one file, which `interp.load` reads."""
        from interp.estimators.storage import save

        save(self, path)

    def error(self, y: Array, predictions: Array) -> float:
        """The share of wrong labels, or the mean squared error."""
        raise NotImplementedError

    def _checked_y(self, y: Any, rows: int) -> Array:
        """The user's targets as an array that the model owns."""
        raise NotImplementedError

    def _joined_y(self, more: Array) -> Array:
        raise NotImplementedError

    def _width(self, y: Array) -> int:
        """The number of right-hand sides."""
        raise NotImplementedError

    def _targets(self, y: Array) -> Array:
        """The right-hand sides."""
        raise NotImplementedError

    def _decode(self, scores: Array) -> Array:
        raise NotImplementedError

    @property
    def gamma_(self) -> float | None:
        return getattr(self.kernel_, "gamma", None) if isinstance(self.kernel_, Kernel) else None

    @property
    def features_(self) -> tuple[Any, ...]:
        """The fitted transformers, in order."""
        return self._feature_map.steps

    @property
    def _precomputed(self) -> bool:
        kernel = getattr(self, "kernel_", self.kernel)
        return isinstance(kernel, str) and kernel == PRECOMPUTED

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "report_")

    @as_input_error()
    def _checked_x(self, X: Any, reset: bool) -> Array:
        images = self.features is not None if reset else bool(self._feature_map.steps)
        if on_gpu(X) or np.ma.is_masked(X):
            X = real_array(X, "X")
            if X.ndim < 2 or (X.ndim > 2 and not images):
                raise InputError(f"X must be a matrix, not of shape {X.shape}")
            validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            if not reset and hasattr(self, "feature_names_in_") and hasattr(X, "columns"):
                names = list(self.feature_names_in_)
                X = X[names] if set(names) <= set(X.columns) else X
            X = validate_data(self, X, reset=reset, allow_nd=images, ensure_all_finite=False)
        return real_array(X, "X")

    def _prepare(self, X: Any, y: Any, backend: Backend) -> tuple[Array, Array, Planner]:
        """Check the inputs, fit the features and plan, in the order that refuses soonest."""
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        name, parameters = getattr(y, "name", None), self.get_params(deep=False)
        self.target_name_ = name if isinstance(name, str) else None
        X = self._checked_x(X, reset=True)
        y = self._checked_y(y, len(X))
        if self._precomputed and self.features is not None:
            raise InputError("features cannot be used with kernel='precomputed'")
        budget, kernel = budget_for(backend, self.memory), resolve_kernel(parameters, 1, 1.0)
        places = self._places(fitting=True)
        if self.features is not None:
            Planner(job_for(kernel, len(X), 1), backend, budget, places=places).plan(self.ridge)
        # A checkpoint must see the same rows when it is resumed, whatever is free by then.
        features = FeatureMap.fitted(
            self.features, X, backend, None if places.checkpoint else budget
        )
        streams = isinstance(kernel, Kernel) and not places.client
        self._feature_map = features if streams else features.held_whole()
        job = replace(self._feature_map.job(X, parameters, backend), targets=self._width(y))
        planner = Planner(job, backend, budget, self.keep_factor, places)
        planner.plan(self.ridge)
        return X, y, planner

    def _factorize(self, X: Any, y: Any) -> tuple[Factorization, Array]:
        backend = self._backend()
        X, y, planner = self._prepare(X, y, backend)
        rows = X
        if not self._precomputed:
            check_finite(X, "X")
            rows = self._feature_map(X, backend)
            if not self._feature_map.steps or self._feature_map.streamed:
                # The model must not change when the caller's array does.
                rows = rows.copy()
        gram = self._feature_map.first_gram(rows, self.get_params(deep=False))
        factorization = self._new_factorization(gram, self.ridge, y, places=planner.places)
        self.kernel_ = getattr(gram, "kernel", self.kernel)
        self._transient = Transient()
        return factorization, y

    def _new_factorization(
        self, gram: Gram, ridge: float, y: Array, reuse: bool = False, places: Places | None = None
    ) -> Factorization:
        return Factorization(
            *(gram, ridge, self._backend(), self.memory),
            targets=self._width(y),
            reuse=reuse or self.keep_factor,
            places=places or self._places(),
        )

    def _commit(self, factorization: Factorization, y: Array, started: float) -> None:
        gram = factorization.system.gram
        solution = factorization.solve(like(self._targets(y), gram.rows))
        self._adopt(solution, y, factorization.system.ridge)
        self.report_ = replace(solution.report, seconds=time.perf_counter() - started)
        self.X_fit_ = None if self._precomputed else gram.rows
        self._transient.gram = gram
        self._put_back(factorization)
        solution.warn(stacklevel=3)

    def _adopt(self, solution: Solution, y: Array, ridge: float) -> None:
        self.dual_coef_, self.train_scores_ = solution.alpha, solution.fitted
        self.report_, self._weights = solution.report, solution.weights
        self._y, self._ridge = y, ridge

    def _gram(self) -> Gram:
        if self._transient.gram is None:
            if self._precomputed:
                raise InputError("a precomputed K is not stored with the model: fit it again")
            self._transient.gram = self._feature_map.gram(self.X_fit_, self.kernel_)
        return self._transient.gram

    def _take_factorization(self, ridge: float, reuse: bool = False) -> Factorization:
        """The kept factorisation or a new one. If its user fails, it is not seen again."""
        factorization = self._take_kept()
        if factorization is None:
            return self._new_factorization(self._gram(), ridge, self._y, reuse)
        factorization.set_ridge(ridge)
        return factorization

    def _take_kept(self) -> Factorization | None:
        """The kept factorisation, unless the model has moved to where it cannot be used."""
        home = self._backend(), self._places().client
        kept, self._transient.factorization = self._transient.factorization, None
        return kept if kept and kept.serves(*home) else None

    def _put_back(self, factorization: Factorization) -> None:
        self._transient.factorization = factorization if self.keep_factor else None

    def _curve(self, X: Any, y: Any, settings: list[tuple[int, float]]) -> list[CurvePoint]:
        """Solve for each (rows, ridge), then predict for all of them in one pass over X."""
        if not settings:
            raise InputError("a curve needs at least one point")
        y = self._checked_y(y, len(self._checked_x(X, reset=False)))
        n, shape = len(self._y), self._weights.shape[1:]
        targets = like(self._targets(self._y), self._weights)
        weights, reports = namespace(targets).zeros((n, len(settings), *shape)), []
        factorization = None
        for k, (size, ridge) in enumerate(settings):
            if (size, ridge) == (n, self._ridge):
                weights[:, k] = self._weights
                reports.append(self.report_)
                continue
            factorization = factorization or self._take_factorization(ridge, reuse=True)
            factorization.set_ridge(ridge)
            solution = (factorization.solve if size == n else factorization.solve_leading)(
                targets[:size]
            )
            solution.warn(stacklevel=3)
            weights[:size, k] = solution.weights
            reports.append(solution.report)
        if factorization:
            self._put_back(factorization)
        del factorization
        scores = self._predict_with(X, weights.reshape(n, -1)).reshape(len(y), -1, *shape)
        return [
            CurvePoint(size, ridge, self.error(y, self._decode(scores[:, k])), reports[k])
            for k, (size, ridge) in enumerate(settings)
        ]

    def _new_rows(self, X: Any, backend: Backend) -> Array:
        X = self._checked_x(X, reset=False)
        check_finite(X, "X")
        return self._feature_map(X, backend)

    def _predict_with(self, X: Any, weights: Array) -> Array:
        backend = self._backend()
        rows = self._new_rows(X, backend)
        job = job_for(self.kernel_, len(weights), rows[0].size)
        tile = Planner(job, backend, budget_for(backend, self.memory)).tile
        if self._precomputed:
            batches: Any = [(slice(0, len(rows)), blocks_of(rows, backend))]
        else:
            batches = self._gram().against(rows, backend)
        return like(queries.predict(batches, len(rows), weights, backend, tile), X)
