"""Kernels of a distance or an inner product."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from interp.backends import Backend
from interp.backends.arrays import Array, namespace
from interp.backends.device.pairs import PRODUCTS, SQUARES
from interp.errors import InputError
from interp.kernels.base import Bundle, Cost, Kernel, Rows, RowShape
from interp.kernels.device_pairs import entry_seconds, tuned_block, worth_tuning
from interp.kernels.points import Points, inner_products, squared_distances, squared_norms

# So many entries of the RBF kernel repay the loading of the compiler.
_WORTH_COMPILING = 11_000**2
# The differences of so few columns are taken while the formula waits for its own results.
_FUSED_COLUMNS = 16


class Formula(NamedTuple):
    """`function(sums, left_norms, right_norms, parameters)` gives kernel values.

    It is a plain function, written with operators and `interp.backends.elementary` alone, so that
    NumPy, CuPy and Numba all run the same lines. Otherwise it is not `compilable`.
    """

    function: Callable[..., Array]
    parameters: tuple[float, ...]
    compilable: bool = True


def identity(sums: Array, left: Array, right: Array, parameters: Any) -> Array:
    return sums


class PairKernel(Kernel):
    """A formula in a sum over columns, such as a squared distance, and in the two norms."""

    # Whether the sum is a distance, which is unchanged when the origin moves.
    centred: ClassVar[bool] = True
    reads_norms: ClassVar[bool] = False

    @property
    @abstractmethod
    def formula(self) -> Formula:
        """How a kernel value follows from the sum and the two squared norms."""

    def from_sums(self, sums: Array, left_norms: Array, right_norms: Array) -> Array:
        """Kernel values from the sums, which it may overwrite."""
        function, parameters, _ = self.formula
        return function(sums, left_norms, right_norms, parameters)

    def slowness(self, columns: int) -> float:
        """How many times more than an RBF entry an entry gains by being compiled."""
        return 1.0

    @property
    def additive(self) -> bool:
        """Whether the sums and the norms can be gathered over blocks of columns."""
        return True

    @property
    def sums(self) -> str:
        """What `pair_sums` gives."""
        return SQUARES if self.centred else PRODUCTS

    def quick_sums(self, a: Points, b: Points) -> Array:
        """`pair_sums`, by a tuned route if they are on a GPU."""
        if not worth_tuning(a, b):
            return self.pair_sums(a, b)

        def plain(a: Points, b: Points, *_: Array) -> Array:
            return self.pair_sums(a, b)

        return tuned_block(
            self.sums, Formula(identity, ()), plain, a, b, a.value_norms, b.value_norms
        )

    def pair_sums(self, a: Points, b: Points) -> Array:
        return squared_distances(a, b) if self.centred else inner_products(a, b)

    def norms(self, rows: Array) -> Array:
        """The squared norms for `formula`; zeros if it does not depend on them."""
        needed = self.reads_norms or not self.centred
        return squared_norms(rows) if needed else namespace(rows).zeros(rows.shape[0])

    def self_values(self, norms: Array) -> Array:
        """k(x, x) from ‖x‖²."""
        with np.errstate(over="ignore"):
            return self.from_sums(norms * (0.0 if self.centred else 1.0), norms, norms)

    def prepare(self, X: Array, backend: Backend, beside: Rows = None) -> Rows:
        X, (points, _) = backend.asarray(X), beside or (None, None)
        own = Points.of(X, self.centred, points)
        entries = X.shape[0] * len((points or own).value_norms) * self.slowness(X.shape[1])
        compiled = isinstance(X, np.ndarray) and entries >= _WORTH_COMPILING
        return Bundle((replace(own, compiled=compiled), self.norms(X)))

    def block(self, a: Rows, b: Rows) -> Array:
        return self._block_by(self.formula, a, b)

    def _block_by(self, formula: Formula, a: Rows, b: Rows) -> Array:
        (left, left_norms), (right, right_norms) = a, b
        function, parameters, compilable = formula
        if compilable and worth_tuning(left, right):

            def plain(a: Points, b: Points, down: Array, across: Array) -> Array:
                return function(self.pair_sums(a, b), down[:, None], across, parameters)

            return tuned_block(self.sums, formula, plain, left, right, left_norms, right_norms)
        if not (left.compiled and compilable):
            sums = self.quick_sums(left, right)
            return function(sums, left_norms[:, None], right_norms, parameters)
        from interp.backends.compiled.formulas import apply_formula, formula_of_squares

        rest = left_norms, right_norms, tuple(map(float, parameters))
        floats = not (left.scale or right.scale)
        if self.sums == SQUARES and floats and left.values.shape[1] <= _FUSED_COLUMNS:
            return formula_of_squares(function, left.values, right.values, *rest)
        return apply_formula(function, self.quick_sums(left, right), *rest)

    def diagonal(self, a: Rows) -> Array:
        _, norms = a
        return self.self_values(norms)

    def cost(self, shape: RowShape, rows: Rows = None) -> Cost:
        if len(shape.dims) != 1:
            raise InputError(
                f"this kernel takes a matrix, not rows of shape {shape.dims}: "
                "flatten them, or give `features`"
            )
        (d,), (points, _) = shape.dims, rows or (None, None)
        if shape.nonzeros is not None:
            products = min(2 * d, 200 * shape.nonzeros**2 / d + 400)
            return Cost(products + 300, 12 * shape.nonzeros, min(d, 20 * shape.nonzeros), 8)
        # Until the rows have been read, they count as needing float64, and as many.
        coded, compiled = bool(points and points.scale), points is None or points.compiled
        entry = (2 if not coded else 0.5 if compiled else 1) * d + (80 if compiled else 300)
        seconds = partial(entry_seconds, self.sums, self.formula, d, coded)
        place = _coordinates if self.centred and not self.reads_norms else None
        return Cost(entry, (2 if coded else 8) * d, d, 5, gpu_seconds=seconds, coordinates=place)


def _coordinates(rows: Rows) -> Array:
    points, _ = rows
    return points.rows()
