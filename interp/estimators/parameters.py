"""The estimators' parameters, and how they are copied."""

import copy
from typing import Any, Self

from sklearn.base import BaseEstimator

from interp.backends import Backend
from interp.backends.cluster import Client
from interp.errors import InputError
from interp.estimators.preparation import PRECOMPUTED, AnyKernel
from interp.solver.places import Folder, Places, backend_for

# Parameters that name things on the fitting machine, which a model file leaves out.
PLACES = ("scratch", "checkpoint", "client")


class Parameters(BaseEstimator):
    """Solves (K + ridge·I)α = y on the full Gram matrix.

    Args:
        kernel: A name from `interp.kernels.KERNELS`, a `Kernel`, "precomputed", or a function
            that takes two matrices and returns the kernel between all pairs of their rows.
        gamma: A number, "scale" or "auto", as in scikit-learn.
        ridge: Added to the diagonal as it is, like scikit-learn's `alpha`.
        degree, coef0: Of the polynomial kernel.
        nu: The order of the Matérn kernel.
        depth: The hidden layers of the NNGP and NTK kernels.
        features: A transformer, fitted on the training inputs and saved with the model.
        device: "cpu", "cuda", or "auto" for a GPU if one works.
        memory: Bytes, or text such as "4GB". None is 80% of what is free.
        keep_factor: Keep the factor and tiles, which makes `refit`, `partial_fit`,
            `learning_curve`, `loo_predict` and `predict_std` cheaper. They are never pickled.
        scratch: The folder for tiles that do not fit in `memory`. None is the system's.
        checkpoint: A folder from which `fit` resumes if it was killed.
        client: A `dask.distributed.Client`, or a scheduler's address. Its workers hold the tiles.

    Attributes:
        dual_coef_: α, a row for each training row.
        report_: The residual, norm, rank and method of the last solve.
        kernel_, gamma_: The kernel in use, and its gamma or None.
        train_scores_: Kα.
    """

    # A pickle of an earlier release has none of these.
    scratch: Folder | None = None
    checkpoint: Folder | None = None
    client: Client | str | None = None

    def __init__(
        self,
        kernel: AnyKernel = "rbf",
        *,
        gamma: float | str = "scale",
        ridge: float = 0.0,
        degree: int = 3,
        coef0: float = 1.0,
        nu: float = 1.5,
        depth: int = 1,
        features: Any = None,
        device: str = "auto",
        memory: int | str | None = None,
        keep_factor: bool = False,
        scratch: Folder | None = None,
        checkpoint: Folder | None = None,
        client: Client | str | None = None,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.ridge = ridge
        self.degree = degree
        self.coef0 = coef0
        self.nu = nu
        self.depth = depth
        self.features = features
        self.device = device
        self.memory = memory
        self.keep_factor = keep_factor
        self.scratch = scratch
        self.checkpoint = checkpoint
        self.client = client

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
        tags.input_tags.pairwise = isinstance(self.kernel, str) and self.kernel == PRECOMPUTED
        return tags

    def _blank(self) -> Self:
        return type(self)(**self.get_params(deep=False))

    def _backend(self) -> Backend:
        return backend_for(self.device, self.client)

    def _places(self, *, fitting: bool = False) -> Places:
        """Only `fit` has a checkpoint: a second call of it would refuse any other factor's."""
        if self.client is not None and isinstance(self.kernel, str) and self.kernel == PRECOMPUTED:
            raise InputError(
                "a precomputed K cannot be used on a Dask cluster, as each worker would need all "
                "of it: pass the rows and the kernel"
            )
        return Places.of(self.scratch, self.checkpoint if fitting else None, self.client)
