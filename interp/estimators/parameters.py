"""The estimators' parameters, and how they are copied."""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from sklearn.base import BaseEstimator

from interp.backends.cluster import Client
from interp.errors import InputError
from interp.estimators.kernel_choice import AUTO, AnyKernel, is_precomputed
from interp.kernels import Kernel
from interp.kernels.catalogue import kernel_object
from interp.solver.factorization import Options
from interp.solver.method import Method
from interp.solver.methods import methods_of
from interp.solver.places import Folder, Places, backend_for

# Parameters that belong to the fitting machine, which a model file leaves out.
LOCAL = ("scratch", "checkpoint", "cache", "client", "methods")


@dataclass(eq=False, repr=False)
class Parameters(BaseEstimator):
    """Solves (K + ridge·I)α = y on the full Gram matrix.

    Args:
        kernel: "auto", a name such as "rbf" or "myrtle5", a `Kernel`, "precomputed", or a
            function that takes two matrices and returns the kernel between all pairs of their rows.
        gamma: A number, "scale" to follow the spread of the columns, or "auto" for 1/d.
        ridge: Added to the diagonal as it is, like scikit-learn's `alpha`.
        degree, coef0: Of the polynomial kernel.
        nu: The order of the Matérn kernel.
        depth: The hidden layers of the NNGP and NTK kernels.
        features: A transformer, fitted on the training inputs and saved with the model.
        augment: Train on copies of the images too: "flip", "shift", or such as "flip+shift2".
        device: "cpu", "cuda", or "auto" for a GPU if one works.
        memory: Bytes, or text such as "4GB". None is 80% of what is free.
        keep_factor: Keep the factor and tiles, which makes `refit`, `partial_fit`,
            `learning_curve`, `loo_predict` and `predict_std` cheaper. They are never pickled.
        scratch: The folder for tiles that do not fit in `memory`. None is the system's.
        checkpoint: A folder from which `fit` resumes if it was killed.
        cache: A folder that keeps a dear kernel's entries for later fits and predictions.
        client: A `dask.distributed.Client`, or a scheduler's address. Its workers hold the tiles.
        methods: The solver's methods to try, in order. By default the plan ranks them all.

    Attributes:
        dual_coef_: α, a row for each training row.
        report_: The residual, norm, rank and method of the last solve.
        kernel_, gamma_: The kernel in use, and its gamma or None.
        train_scores_: The scores of the training rows.
    """

    kernel: AnyKernel = AUTO
    _: KW_ONLY
    gamma: float | str = "scale"
    ridge: float = 0.0
    degree: int = 3
    coef0: float = 1.0
    nu: float = 1.5
    depth: int = 1
    features: Any = None
    augment: str | None = None
    device: str = "auto"
    memory: int | str | None = None
    keep_factor: bool = False
    scratch: Folder | None = None
    checkpoint: Folder | None = None
    cache: Folder | None = None
    client: Client | str | None = None
    methods: Sequence[Method | str] | None = None

    def set_params(self, **parameters: Any) -> Self:
        """As in scikit-learn. `kernel__gamma` and the like replace the kernel by a changed copy."""
        kernel = parameters.get("kernel", self.kernel)
        inner = [key for key in parameters if key.startswith("kernel__")]
        if inner and isinstance(kernel, str):
            raise InputError(f"{inner[0]} needs a kernel object; with a name, drop 'kernel__'")
        if isinstance(kernel, Kernel):
            changes = {key.removeprefix("kernel__"): parameters.pop(key) for key in inner}
            parameters["kernel"] = kernel.with_params(**changes) if changes else kernel
        super().set_params(**parameters)
        return self

    def __getstate__(self) -> dict[str, Any]:
        # A connection cannot be copied, but its address can.
        state = dict(super().__getstate__())
        if hasattr(self.client, "scheduler"):
            scheduler = getattr(self.client, "scheduler", None)
            state["client"] = scheduler.address if scheduler else None
        return state

    def __sklearn_clone__(self) -> Self:
        twin: Self = BaseEstimator.__sklearn_clone__(copy.copy(self))
        twin.client = self.client
        return twin

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_precomputed(self.kernel)
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags

    def _blank(self) -> Self:
        return type(self)(**self.get_params(deep=False))

    def _options(self, *, fitting: bool = False) -> Options:
        """Only `fit` has a checkpoint: a second call of it would refuse any other factor's."""
        if self.client is not None and is_precomputed(self.kernel):
            raise InputError(
                "a precomputed K cannot be used on a Dask cluster, as each worker would need all "
                "of it: pass the rows and the kernel"
            )
        backend = backend_for(self.device, self.client)
        kernel = kernel_object(self.kernel)
        checkpoint = self.checkpoint if fitting else None
        if kernel and kernel.dear:
            if self.client is not None and self.device == "cuda":
                raise InputError(
                    f"on a Dask cluster {kernel.name} uses the workers' CPUs: leave out "
                    "device='cuda', or the client"
                )
            places = Places.of(self.scratch, checkpoint).for_dear_entries(self.cache, self.client)
        else:
            places = Places.of(self.scratch, checkpoint, self.client, self.device)
        return Options(backend, self.memory, places, methods_of(self.methods))
