"""From an estimator's parameters and inputs to a Gram matrix and a plan."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from interp.backends import Backend
from interp.backends.arrays import Array, like, to_host
from interp.errors import InputError
from interp.kernels import Kernel, PixelFeatures, RandomConvFeatures, make_kernel
from interp.kernels.catalogue import Spread, scale_gamma
from interp.kernels.features import ImageFeatures
from interp.solver.checks import check_finite, real_array
from interp.solver.gram import FunctionGram, Gram, KernelGram, MatrixGram
from interp.solver.job import Job
from interp.solver.streamed import BLOCK_WIDTH, StreamedGram

PRECOMPUTED = "precomputed"
AnyKernel = Kernel | Callable[[Array, Array], Array] | str

# Features that would take more than this share of the memory are streamed, if they can be.
_STREAMED_SHARE = 0.25


def resolve_kernel(parameters: dict[str, Any], features: int, variance: float) -> AnyKernel:
    """The kernel that the parameters name, for features of this width and variance."""
    kernel, gamma = parameters["kernel"], parameters["gamma"]
    if callable(kernel) or (isinstance(kernel, str) and kernel == PRECOMPUTED):
        if not (isinstance(gamma, str) and gamma == "scale"):
            raise InputError("gamma applies only to a kernel that is given by name")
        resolved: AnyKernel = kernel
        return resolved
    if not isinstance(kernel, str):
        raise InputError(f"kernel must be a name, a Kernel or a function, not {type(kernel)}")
    if isinstance(gamma, str):
        if gamma not in ("scale", "auto"):
            raise InputError(f"gamma must be 'scale', 'auto' or a number > 0, not {gamma!r}")
        gamma = scale_gamma(kernel, features, variance) if gamma == "scale" else 1 / features
    others = {name: parameters[name] for name in ("degree", "coef0", "nu", "depth")}
    return make_kernel(kernel, gamma=gamma, **others)


def job_for(kernel: AnyKernel, n: int, features: int, itemsize: int = 8) -> Job:
    """The job of fitting n rows that need not exist yet."""
    if isinstance(kernel, Kernel):
        return Job.of_kernel(n, features, kernel, itemsize)
    return Job.of_function(n, features) if callable(kernel) else Job(n, None, 0, stored=True)


@dataclass(frozen=True)
class FeatureMap:
    """Fitted transformers. If `streamed`, the last is left for the Gram matrix to apply."""

    steps: tuple[Any, ...] = ()
    streamed: bool = False

    @classmethod
    def fitted(cls, features: Any, X: Array, backend: Backend, budget: int | None) -> Self:
        """With no `budget`, whether they are streamed does not depend on the memory."""
        if features is None:
            return cls()
        steps = (
            [step for _, step in features.steps] if isinstance(features, Pipeline) else [features]
        )
        done: list[Any] = []
        for step in steps:
            if not hasattr(step, "transform"):
                raise InputError(f"features must be a transformer, not {step!r}")
            X = _apply(done[-1], X, backend) if done else X
            done.append(_fitted(step, X, backend))
        return cls(tuple(done), _better_streamed(done[-1], len(X), budget))

    def __call__(self, X: Array, backend: Backend) -> Array:
        """The rows that the Gram matrix is made from, on the side where X lives."""
        if not self.steps:
            return X
        rows = X
        for step in self.steps[: len(self.steps) - self.streamed]:
            rows = _apply(step, rows, backend)
        rows = real_array(rows, "the features")
        if rows.ndim != 2 and not self.streamed:
            raise InputError(f"the features must be a matrix, not of shape {rows.shape}")
        check_finite(rows, "the features")
        return like(rows, X)

    def gram(self, rows: Array, kernel: AnyKernel) -> Gram:
        if isinstance(kernel, Kernel):
            if self.streamed:
                return StreamedGram(rows, self.steps[-1], lambda _: kernel)
            return KernelGram(rows, kernel)
        return FunctionGram(rows, kernel) if callable(kernel) else MatrixGram(rows)

    def first_gram(self, rows: Array, parameters: dict[str, Any]) -> Gram:
        """The Gram matrix of the training rows, which settle gamma."""
        if self.streamed:

            def kernel(variance: float) -> Any:
                return resolve_kernel(parameters, self.steps[-1].n_features_out_, variance)

            return StreamedGram(rows, self.steps[-1], kernel)
        spread = Spread()
        needed = parameters["gamma"] == "scale" and parameters["kernel"] != PRECOMPUTED
        spread.add(rows if needed else rows[:1, :1])
        return self.gram(rows, resolve_kernel(parameters, rows.shape[1], spread.variance))

    def job(self, X: Array, parameters: dict[str, Any], backend: Backend) -> Job:
        """The job of fitting X, found without transforming all of it."""
        if self.streamed:
            return self.first_gram(X, parameters).job(backend)
        sample = self(X[:1], backend)
        kernel = resolve_kernel(parameters, sample.shape[1], 1.0)
        return job_for(kernel, len(X), sample.shape[1], sample.dtype.itemsize)

    def held_whole(self) -> Self:
        return replace(self, streamed=False)


def _better_streamed(step: Any, n: int, budget: int | None) -> bool:
    if not isinstance(step, RandomConvFeatures) or step.n_features_out_ <= 2 * BLOCK_WIDTH:
        return False
    values = n * step.n_features_out_
    if budget is None:
        return bool(12 * values > 4 * n * n)
    # Features that crowd out K's tiles would have those recomputed, dearly, in every iteration.
    room = budget - 6.5 * n * n
    crowding = 12 * n * BLOCK_WIDTH < room < (6 if step.eight_bit else 12) * values
    return bool(crowding or 4 * values > _STREAMED_SHARE * budget)


def _placed(step: Any, X: Array, backend: Backend) -> Array:
    if isinstance(step, ImageFeatures | PixelFeatures):
        return backend.asarray(X)
    # Another library's transformer may change its input, or return it.
    return to_host(X).copy()


def _fitted(step: Any, X: Array, backend: Backend) -> Any:
    try:
        return clone(step).fit(_placed(step, X, backend))
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{type(step).__name__} could not be fitted: {error}. `features` get no targets; "
            "a transformer that needs them goes before the model in a Pipeline"
        ) from error


def _apply(step: Any, X: Array, backend: Backend) -> Array:
    return step.transform(_placed(step, X, backend))
