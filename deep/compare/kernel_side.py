"""Kernels: on the data, on a network's inputs, and those that a network itself gives."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from interp import backends
from interp.backends.arrays import chunks
from interp.backends.threads import cores
from interp.datasets.dataset import Array
from interp.datasets.messages import one_line
from interp.deep.compare.contender import Contender, Cost, identity, measured, timed
from interp.deep.compare.network_side import NetworkFit, hidden_layer
from interp.deep.compare.splits import Cell, Split
from interp.deep.compare.statistics import KERNEL, LAST_LAYER
from interp.deep.compare.study import KernelModel
from interp.deep.empirical_ntk import EmpiricalNTK
from interp.deep.evaluation import before_probabilities
from interp.errors import InputError, SingularWarning
from interp.estimators import InterpolatingClassifier, InterpolatingRegressor
from interp.estimators.augmentation import Augmentation
from interp.estimators.feature_map import spread_factor
from interp.estimators.kernel_choice import resolve_kernel
from interp.kernels import PixelFeatures, RowShape, catalogue
from interp.kernels.catalogue import kernel_object, needs_images, parameters_of
from interp.kernels.encoding import is_frame
from interp.measures import measure
from interp.records import Record
from interp.solver.kept import seconds_for

# As multiples of the mean of K's diagonal. Beyond either end, little changes.
RIDGES = (1e-6, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 10.0, 100.0)
_SAMPLE = 256
# What a fit and a solve take however small they are.
_FIT_SECONDS, _SOLVE_SECONDS = 0.01, 0.005
_NO_GUARANTEE = "the margin bound's formula; not a bound, as the kernel may depend on the data"


@dataclass(frozen=True, eq=False)
class KernelFit(Contender):
    """With a `network`, the kernel takes that network's inputs."""

    model: KernelModel
    memory: int | str | None
    network: NetworkFit | None = None

    @property
    def tuned(self) -> str | None:
        free = "gamma" in parameters_of(self.model.kernel) and self.model.gamma is None
        return "gamma" if free else None

    @property
    def interpolant(self) -> bool:
        return not (self.regularised or self.model.ridge)

    @property
    def builds_on_parent(self) -> bool:
        return bool((kernel := kernel_object(self.model.kernel)) and kernel.dear)

    def described(self) -> Record:
        model, data = self.model, self.design.data
        kernel = f"The {model.kernel} kernel" if isinstance(model.kernel, str) else "Your kernel"
        given = {k: v for k, v in model.parameters.items() if k != "kernel" and (v or k != "ridge")}
        options = [f"{key} = {value}" for key, value in {**given, **model.feature_options}.items()]
        targets = "one-hot labels" if self.design.classes else "the targets, with an intercept"
        options += ["the best ridge on the validation rows"] * self.regularised
        if self.network:
            tokens = self.network.takes_tokens
            steps = [self.network.inputs, "one-hot at each position" if tokens else "flattened"]
        elif data.x_train.ndim > 2:
            steps = ["whole examples", *[f"divided by {data.pixel_max}"] * bool(data.pixel_max)]
            if model.features is None and not needs_images(model.kernel):
                steps.append("flattened")
            elif model.features is None and isinstance(model.kernel, str):
                steps.append("centred, whitened and scaled by a ZCA of each training set")
        else:
            steps = ["text, dates and gaps encoded"] * is_frame(data.x_train)
            steps += ["columns standardised on each training set"] * model.standardize
        if model.features is not None:
            name = model.features if isinstance(model.features, str) else "your"
            steps.append(f"{name} features, fitted on each training set without labels")
        # To take an image and its mirror image for the same is to augment.
        parts = kernel_object(model.kernel), model.transformer(0)
        flip = ["flip"] * any(getattr(part, "mirror", False) for part in parts)
        return {
            "description": ", ".join([f"{kernel}, fitted to {targets}", *options]),
            "inputs": ", ".join(steps) or "columns as they are",
            "augment": "+".join(filter(None, [*flip, model.augment])) or None,
            "ridge": model.ridge,
        }

    def settings(self, split: Split, cell: Cell) -> Record:
        features = self.network.inputs if self.network else identity(self._features(split, cell))
        known: Record = {"features": features, "features_fitted_on": cell.n}
        known |= {"ridges": RIDGES} if self.regularised else {}
        return known | {"parameters": identity(self.model.parameters)}

    def run(self, split: Split, cells: Sequence[Cell], multiple: float, test: bool) -> list[Record]:
        """One fit, a solve for each noise level, and one pass over the held-out rows for all."""
        data, model = split.training(cells[0]), self._estimator(split, cells[0])
        if self.tuned:
            model.set_params(gamma=multiple * _scale(model.kernel, model.features, data.x_train))
        fits, predictors = [], []
        # A run's note has the rank, and its status says whether it fitted.
        with warnings.catch_warnings(action="ignore", category=SingularWarning):
            _, fitting = timed(model.fit, data.x_train, data.y_train)
            ridges, tuning = timed(self._best_ridges, model, split, cells)
            for cell in cells:
                if self.regularised or cell != cells[0]:
                    model.ridge = ridges.get(cell, model.ridge)
                    model.refit(split.training(cell).y_train)
                classes = getattr(model, "classes_", None)
                fits.append((classes, model.train_predict(), self._facts(model, test)))
                predictors.append(model._predictor)

        def predict(x: Array) -> list[Any]:
            if not len(x):
                return [None] * len(cells)
            scores = zip(fits, model._scores_of(x, predictors), strict=True)
            return [own if fit[0] is None else fit[0][own.argmax(axis=1)] for fit, own in scores]

        held = predict(split.validation(0.0).x_train)
        on_test, predicting = timed(predict, self.design.data.x_test[: None if test else 0])
        spent = {"fit_seconds": fitting + tuning * (not test), "predict_seconds": predicting}
        return [
            split.scored(cell, on_train, held[k], on_test[k], self.regularised) | facts | spent
            for k, (cell, (_, on_train, facts)) in enumerate(zip(cells, fits, strict=True))
        ]

    def cost(self, split: Split, cells: Sequence[Cell], test: bool) -> Cost:
        data, n = split.training(cells[0]), cells[0].n
        model, least = self._estimator(split, cells[0]), self.sizes[0]
        sample = data.x_train[: min(least, _SAMPLE)]
        try:
            fitted = clone(model.features).fit(data.x_train[:least])
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{self.name}: its features cannot be fitted, without labels, on {least:,} rows: "
                f"{one_line(error)}"
            ) from error
        features, transforming = timed(fitted.transform, sample)
        kernel, backend = resolve_kernel(model.get_params(deep=False)), backends.select(self.device)
        assert kernel
        rows, rate = n * Augmentation.of(model.augment).size, backend.float64_rate()
        held = self.design.validation * (1 + self.regularised) + test * len(self.design.data.y_test)
        seconds = (rows + held + n * bool(self.tuned)) * transforming / len(sample)
        if not (kernel.dear and self.regularised and rows == n):
            entry = kernel.cost(RowShape.of(features)).entry / rate
            entry = seconds_for(kernel, features, n, backend)[1] if kernel.dear else entry
            seconds += model.plan(data.x_train, data.y_train).seconds + rows * held * entry
        factors = (len(RIDGES) + len(cells)) * self.regularised
        seconds += (len(cells) + factors) * (400 * rows**2 / rate + _SOLVE_SECONDS)
        seconds += factors * rows**3 / 3 / rate + _FIT_SECONDS
        return Cost(seconds, seconds)

    def _features(self, split: Split, cell: Cell) -> Any:
        if self.network:
            if self.network.takes_tokens:
                flat = FunctionTransformer(lambda x: np.reshape(x, (len(x), -1)))
                return make_pipeline(flat, OneHotEncoder(handle_unknown="ignore"))
            inputs = self.network.job(split, cell).preprocessing
            return FunctionTransformer(lambda x: inputs(x).flatten(1).numpy())
        features, white = self.model.transformer(split.seed), self.design.data.pixel_max
        if self.design.data.x_train.ndim == 2:
            if isinstance(self.model.features, str):
                raise InputError(f"{self.name} needs images, but the data has flat rows")
            scaler = split.scaler(cell, self.model.standardize)
            return scaler if features is None else make_pipeline(scaler, features)
        if features is None:
            return PixelFeatures(white or 1, flatten=not needs_images(self.model.kernel))
        if white in (None, 255):
            return features
        return make_pipeline(PixelFeatures(white or 1, flatten=False), features)

    def _estimator(self, split: Split, cell: Cell) -> Any:
        return self._with(features=self._features(split, cell))

    def _with(self, **parameters: Any) -> Any:
        kind = InterpolatingClassifier if self.design.classes else InterpolatingRegressor
        # The ridges follow K's diagonal, so the first fit, which finds that, may have any.
        parameters |= {"ridge": 1.0} if self.regularised else {}
        parameters = self.model.parameters | parameters
        return kind(**parameters, device=self.device, memory=self.memory, keep_factor=True)

    def _best_ridges(self, model: Any, split: Split, cells: Sequence[Cell]) -> dict[Cell, float]:
        """By the validation error, and then by the squared error. A factor serves all cells."""
        if not self.regularised:
            return {}
        design, copies = self.design, Augmentation.of(model.augment)

        def targets(y: Array) -> Array:
            return y.reshape(len(y), -1) if not design.classes else np.eye(design.classes)[y]

        stacked = np.hstack([targets(copies.repeated(split.training(c).y_train)) for c in cells])
        with model._factorization(reuse=True) as factorization:
            unit = float(factorization.system.diagonal.mean()) or 1.0
            path = factorization.path([unit * share for share in RIDGES])
            solved = {ridge: factorization.solve(stacked).predictor for ridge in path}
        found = model._scores_of(split.validation(0.0).x_train, list(solved.values()))
        best = {}
        for k, cell in enumerate(cells):
            y, ranks = split.validation(cell.noise).y_train, []
            for ridge, scores in zip(solved, found, strict=True):
                own = np.hsplit(scores, len(cells))[k]
                error = design.losses(own.argmax(axis=1) if design.classes else own, y).mean()
                ranks.append((error, np.square(own - targets(y)).sum(), ridge))
            best[cell] = min(ranks)[-1]
        return best

    def _facts(self, model: Any, test: bool) -> Record:
        report, n = model.report_, len(model.dual_coef_)
        wanted = test and self.design.classes and not self.regularised
        found = measured(partial(measure, model)) if wanted else {"measures": {}}
        if bound := found["measures"].get("margin_bound"):
            # The estimator cannot know that a gamma given as a number came from its training rows.
            bound |= {"kind": "exact", "meaning": _NO_GUARANTEE}
        return {
            **{"setting": model.gamma_, "ridge": model.ridge},
            **{"residual": report.residual, "method": report.method},
            "note": f"K has the rank {report.rank:,} of {n:,}" if report.rank < n else "",
            "hardware": {"device": report.device, "threads": cores(), "precision": "float64"},
            **found,
        }


@dataclass(frozen=True, eq=False)
class OwnKernel(KernelFit):
    """`model` on a network's last hidden layer or, on other sides, the network's empirical NTK.

    The network is trained if a multiple is inherited. It has spent the trials, so none are left.
    """

    @property
    def tuned(self) -> str | None:
        return None

    @property
    def builds_on_parent(self) -> bool:
        return True

    def described(self) -> Record:
        assert self.network
        what = f"The {self.model.kernel} kernel on the last hidden layer"
        what = what if self.side == LAST_LAYER else "The empirical NTK, in float32,"
        when = "at its first weights" if self.side == KERNEL else "after training"
        own = {"description": f"{what} of {self.beside} {when}", "inputs": self.network.inputs}
        return super().described() | own

    def settings(self, split: Split, cell: Cell) -> Record:
        assert self.network
        kernel = self.model.kernel if self.side == LAST_LAYER else "empirical NTK"
        own = {"trained_on": self.network.device, "kernel": kernel}
        return self.network.settings(split, cell) | own

    def _estimator(self, split: Split, cell: Cell) -> Any:
        assert self.network
        module, inputs = self.network.module(split, cell, self.inherited)
        if self.side == LAST_LAYER:
            place = self.network.device
            hidden = FunctionTransformer(lambda x: hidden_layer(module, inputs(x, place)))
            return self._with(features=hidden)
        if self.design.classes:
            sample = inputs(split.training(cell).x_train[:2], self.network.device)
            module = before_probabilities(module.eval(), sample)
        as_taken = FunctionTransformer(lambda x: inputs(x).numpy())
        return self._with(kernel=EmpiricalNTK(module, precision="float32"), features=as_taken)


def _scale(kernel: str, features: Any, x: Array) -> float:
    """gamma="scale" for the features of x, which need not fit in memory together."""
    fitted, moments = clone(features).fit(x), catalogue.ColumnMoments()
    for part in chunks(len(x), _SAMPLE):
        rows = fitted.transform(x[part])
        moments.add(rows if hasattr(rows, "nnz") else np.asarray(rows))
    spread = catalogue.Spread.of_variances(moments.variances)
    return spread.times(spread_factor(features)).gamma(kernel)
