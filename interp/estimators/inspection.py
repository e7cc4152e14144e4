"""What a bound needs to know about a fitted model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from interp.backends import Backend
from interp.backends.arrays import Array, chunks, to_host
from interp.estimators.base import Interpolator
from interp.estimators.feature_map import row_count, rows_at
from interp.estimators.kernel_choice import as_kernel, chooses
from interp.kernels import (
    Deskew,
    GaborFeatures,
    PixelFeatures,
    RowShape,
    ScatteringFeatures,
    WaveletFeatures,
)
from interp.kernels.catalogue import kernel_object
from interp.solver.gram import KernelGram
from interp.solver.kept import KeptGram
from interp.solver.places import backend_for

_FIXED_FEATURES = (Deskew, GaborFeatures, PixelFeatures, ScatteringFeatures, WaveletFeatures)


def training_labels(model: Interpolator) -> NDArray[Any]:
    check_is_fitted(model)
    labels: NDArray[Any] = model._y
    return labels


def checked_labels(model: Interpolator, y: Any, rows: int) -> NDArray[Any]:
    """As `fit` would take them."""
    labels: NDArray[Any] = to_host(model._checked_y(y, rows))
    return labels


class KernelColumns:
    """A fitted model's kernel, after its features, between any examples and some `anchors`."""

    def __init__(self, model: Interpolator, anchors: Any) -> None:
        self._model, self._features = model, replace(model._feature_map, streamed=False)
        kernel: Any = as_kernel(model.kernel_)
        self._anchors, self._kernel = self._rows(anchors), kernel
        self.rounding = kernel.cost(RowShape.of(self._anchors)).rounding

    def __call__(self, X: Any) -> Iterator[tuple[Array, Array]]:
        """k(x, anchors) and k(x, x) on the host, for one batch of X after another."""
        backend, gram = _backend(self._model), KernelGram(self._anchors, self._kernel)
        for batch in chunks(row_count(X), 2048):
            rows = self._rows(rows_at(X, batch))
            blocks = [
                to_host(entries(slice(None), slice(None)))
                for _, entries in gram.against(rows, backend)
            ]
            yield np.concatenate(blocks), to_host(gram.self_values(rows, backend))

    def _rows(self, X: Any) -> Array:
        X = self._model._checked_x(X, reset=False, raw=self._features.raw)
        return self._features(X, _backend(self._model))


def kernel_trace(model: Interpolator) -> float | None:
    """None for a precomputed K that the model no longer holds."""
    if model._precomputed and model._transient.gram is None:
        return None
    gram, backend = model._gram(), _backend(model)
    # A model that was loaded holds no dear entries, and the diagonal is not worth them all.
    alone = isinstance(gram, KeptGram) and not gram.built
    return float(
        (gram.self_values(gram.rows, backend) if alone else gram.entries(backend)[1]).sum()
    )


def chosen_from_data(model: Interpolator) -> str | None:
    """How the kernel depends on the training set, if it is known to."""
    if model._augmentation.size > 1:
        return "an image's copies are not independent examples"
    for step in model.features_:
        if not isinstance(step, _FIXED_FEATURES):
            return f"{type(step).__name__} was fitted to the training set"
    if getattr(model, "gamma_selected_", False):
        return "gamma was selected on the training set"
    if (given := kernel_object(model.kernel)) and given.dear and given != model.kernel_:
        return "the kernel's ZCA was fitted to the training set"
    if chooses(model.get_params(deep=False)):
        return "kernel='auto' depends on the training set, so give gamma as a number"
    named = isinstance(model.kernel, str) and model.gamma_ is not None
    if named and model.gamma not in ("auto", model.gamma_):
        return "gamma='scale' depends on the training set, so give gamma as a number"
    return None


def _backend(model: Interpolator) -> Backend:
    return backend_for(model.device, model.client)
