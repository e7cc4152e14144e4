"""A fitted model's state, the inputs that it takes, and its predictions."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from interp.backends import Backend
from interp.backends.arrays import Array, like, on_gpu
from interp.backends.checks import as_input_error, real_array, real_rows
from interp.errors import InputError, InterpWarning
from interp.estimators.augmentation import Augmentation
from interp.estimators.feature_map import (
    FeatureMap,
    steps_of,
    takes_numbers,
    with_encoder,
)
from interp.estimators.kernel_choice import (
    AnyKernel,
    as_kernel,
    is_precomputed,
)
from interp.estimators.parameters import Parameters
from interp.kernels import Kernel, PixelFeatures, TableEncoder
from interp.kernels.catalogue import kernel_object
from interp.kernels.encoding import unseen_words
from interp.solver import Report, queries
from interp.solver.factorization import Factorization
from interp.solver.gram import Gram, blocks_of
from interp.solver.kept import KeptGram
from interp.solver.size import ProblemSize
from interp.solver.solution import Predictor
from interp.solver.streamed import StreamedGram


class Transient:
    """What a model can rebuild. A pickle or a copy of it is empty."""

    def __init__(self) -> None:
        self.gram: Gram | None = None
        self.factorization: Factorization | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Transient, ()


class Fitted(Parameters):
    """Both estimators' methods that predict."""

    kernel_: AnyKernel
    report_: Report
    X_fit_: Array
    _feature_map: FeatureMap
    _transient: Transient
    # The targets and the weights as the user gave them.
    _y: Array
    _sample_weight: Array
    # As last solved: the weights with those of the classes, the ridge, and the answer.
    _weights: Array
    _ridge: float
    _predictor: Predictor
    # What held-out scores have shown, once they are known. A prediction may fill it.
    _calibration: dict[str, Array]

    def scores(self, X: Any) -> Array:
        """k(X, training rows) @ α, plus the intercept if there is one."""
        check_is_fitted(self)
        (scores,) = self._scores_of(X, [self._predictor])
        return scores.reshape(-1, *self.dual_coef_.shape[1:])

    def scores_with(self, X: Any, coefficients: Array) -> Array:
        """k(X, training rows) @ coefficients: several refits' α, side by side, in one pass.

        It adds no intercept.
        """
        check_is_fitted(self)
        coefficients = real_array(coefficients, "coefficients")
        if coefficients.ndim != 2 or len(coefficients) != len(self._y):
            raise InputError(
                f"coefficients must be a matrix of {len(self._y):,} rows, "
                f"not of shape {coefficients.shape}"
            )
        return self._scores_of(X, [Predictor(coefficients.astype(np.float64, copy=False))])[0]

    def predict(self, X: Any) -> Array:
        """The labels or values for the rows of X."""
        return self._decode(self.scores(X))

    def train_predict(self) -> Array:
        """The predictions for the training rows, which the fit has computed already."""
        check_is_fitted(self)
        return self._decode(self.train_scores_[:: self._augmentation.size])

    def _decode(self, scores: Array) -> Array:
        raise NotImplementedError

    @property
    def gamma_(self) -> float | None:
        return self.kernel_.get_params().get("gamma") if isinstance(self.kernel_, Kernel) else None

    @property
    def features_(self) -> tuple[Any, ...]:
        """The fitted transformers, in order."""
        return self._feature_map.steps

    @property
    def encoder_(self) -> TableEncoder | None:
        """What turns a table with text, dates or gaps into numbers, if the model has that."""
        return self._feature_map.encoder

    @property
    def _augmentation(self) -> Augmentation:
        """That of the model's rows. `_y` and the weights have an entry for each copy too."""
        return Augmentation.of(getattr(self, "augment_", None))

    @property
    def _precomputed(self) -> bool:
        return is_precomputed(getattr(self, "kernel_", self.kernel))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "report_")

    @as_input_error()
    def _checked_x(self, X: Any, reset: bool, raw: bool = False) -> Any:
        """An array of numbers or, if `raw`, X as it is. Its columns are matched by name."""
        if not reset and self._feature_map.encoder:
            return X
        if not reset and hasattr(self, "feature_names_in_") and hasattr(X, "columns"):
            names = list(self.feature_names_in_)
            X = X[names] if set(names) <= set(X.columns) else X
        X = X if reset else self._feature_map.filled(X)
        if raw or on_gpu(X) or np.ma.is_masked(X):
            X = X if raw else real_array(X, "X")
            if not raw and X.ndim < 2:
                raise InputError(f"X must be a matrix, not of shape {X.shape}")
            return validate_data(self, X, reset=reset, skip_check_array=True)
        rules = {"allow_nd": True, "ensure_all_finite": False, "accept_sparse": True}
        X = validate_data(self, X, reset=reset, **rules)
        return real_array(X, "K") if self._precomputed else real_rows(X, "X")

    def _features_for(self, X: Any) -> Any:
        given = kernel_object(self.kernel)
        flat = (given.built_in and not given.dear) if given else isinstance(self.kernel, str)
        if self.augment and self.features is None and flat:
            return PixelFeatures(white=1)
        return with_encoder(self.features, X, self.kernel)

    def _training_x(self, X: Any) -> tuple[Any, bool]:
        """X for the features, and whether it is raw: text and gaps are theirs to deal with."""
        first = next(iter(steps_of(self._features_for(X))), None)
        if first is None or takes_numbers(first) or not hasattr(X, "columns"):
            try:
                return self._checked_x(X, reset=True), False
            except (InputError, TypeError):
                if first is None or takes_numbers(first) or np.ma.is_masked(X):
                    raise
        return self._checked_x(X, reset=True, raw=True), True

    def _gram(self) -> Gram:
        if self._transient.gram is None:
            if self._precomputed:
                raise InputError("a precomputed K is not stored with the model: fit it again")
            self._transient.gram = self._feature_map.gram(self.X_fit_, as_kernel(self.kernel_))
        return self._placed(self._transient.gram)

    def _placed(self, gram: Gram) -> Gram:
        if isinstance(gram, KeptGram | StreamedGram):
            gram.places = self._options(fitting=not self.__sklearn_is_fitted__()).places
        return gram

    def _new_rows(self, X: Any, backend: Backend, training: bool = False) -> Array:
        X = self._checked_x(X, reset=False, raw=self._feature_map.raw)
        if training:
            self._augmentation.check(X, self.kernel_, self._feature_map.steps)
            X = self._augmentation.images(X)
        rows = self._feature_map(X, backend)
        for line in unseen_words(self.encoder_.unseen(X), "rows") if self.encoder_ else ():
            warnings.warn(line, InterpWarning, stacklevel=5)
        if (
            not (self._precomputed or self._feature_map.streamed)
            and rows.shape[1:] != self.X_fit_.shape[1:]
        ):
            raise InputError(
                f"the rows have the shape {rows.shape[1:]}, not {self.X_fit_.shape[1:]} as fitted"
            )
        return rows

    def _scores_of(self, X: Any, predictors: Sequence[Predictor]) -> list[Array]:
        """A matrix of scores for each predictor, from one pass over the kernel."""
        options, n = self._options(), len(self._y)
        backend = options.backend
        rows = self._new_rows(X, backend)
        count = rows.shape[0]
        duals = [backend.asarray(p.weights) for p in predictors if p.feature_weights is None]
        if duals:
            if self._precomputed:
                size = ProblemSize.of_matrix(n)
                batches = iter([(slice(0, count), blocks_of(rows, backend))])
            else:
                size, batches = self._gram().size(backend), self._gram().against(rows, backend)
            weights, tile = backend.xp.concatenate(duals, axis=1), options.planner(size).space.tile
            if options.places.client and count >= queries.WORTH_SPREADING:
                pending = queries.predict_on(options.places, self._gram(), rows, weights, tile)
            else:
                pending = queries.predict(batches, count, weights, backend, tile)
        results = []
        for predictor in predictors:
            if predictor.feature_weights is None:
                width = predictor.weights.shape[1]
                scores, pending = pending[:, :width], pending[:, width:]
            else:
                weights = backend.asarray(predictor.feature_weights)
                parts = self._gram().new_features(rows, backend)
                scores = backend.xp.concatenate([features @ weights for features in parts])
            if predictor.intercept is not None:
                scores = scores + backend.asarray(predictor.intercept)
            results.append(like(scores, X))
        return results
