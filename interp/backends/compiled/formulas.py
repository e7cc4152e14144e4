"""A kernel's formula, applied to a block in one pass."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba.extending import register_jitable

from interp.backends.compiled import lanes
from interp.backends.compiled.jit import jit
from interp.backends.compiled.lanes import LANES, load, splat, store

_jitable = cache(register_jitable)


def apply_formula(
    formula: Callable[..., Any], sums: Any, left: Any, right: Any, parameters: tuple[float, ...]
) -> Any:
    """`formula(sums, left[:, None], right, parameters)`, written over `sums`."""
    none = np.empty((0, 0))
    return _applied(formula, np.ascontiguousarray(sums), none, none, left, right, parameters)


def formula_of_squares(
    formula: Callable[..., Any],
    a: Any,
    b: Any,
    left: Any,
    right: Any,
    parameters: tuple[float, ...],
) -> Any:
    """`apply_formula` on ‖aᵢ − bⱼ‖², which never leave the registers."""
    a, b = (np.array(rows, order="C") for rows in (a, b))
    return _applied(formula, np.empty((len(a), len(b))), a, b, left, right, parameters)


def _applied(
    formula: Any, sums: Any, a: Any, b: Any, left: Any, right: Any, parameters: Any
) -> Any:
    padded = np.ones(len(right) + LANES)
    padded[: len(right)] = right
    _compiled(formula)(sums, _panels(b), a, np.array(left), padded, parameters, np.ones(LANES))
    return sums


@jit
def _panels(rows: Any) -> Any:
    """For each `LANES` rows, a vector for each column. Loads that straddle cache lines are slow."""
    count, depth = -(-len(rows) // LANES), rows.shape[1]
    space = np.zeros(count * depth * LANES + 8)
    start = -np.intp(space.ctypes.data) % 64 // 8
    panels = space[start : start + count * depth * LANES].reshape(count, depth, LANES)
    for j in range(len(rows)):
        for k in range(depth):
            panels[j // LANES, k, j % LANES] = rows[j, k]
    return panels


@cache
def _compiled(formula: Any) -> Any:
    module = inspect.getmodule(formula)
    assert module
    for name in (formula.__name__, *formula.__code__.co_names):
        if (
            inspect.isfunction(helper := vars(module).get(name))
            and inspect.getmodule(helper) is module
        ):
            _jitable(helper)

    def apply(
        sums: Any, panels: Any, a: Any, left: Any, right: Any, parameters: Any, spare: Any
    ) -> None:
        (height, width), depth = sums.shape, a.shape[1]
        whole = width - width % LANES
        for i in range(height):
            row, norm = np.intp(sums.ctypes.data) + 8 * i * width, splat(left[i], 0, 0)
            for j in range(whole, width):
                spare[j - whole] = sums[i, j]
            for j in range(0, width, LANES):
                at = row + 8 * j if j < whole else np.intp(spare.ctypes.data)
                norms = load(np.intp(right.ctypes.data) + 8 * j)
                total = splat(0, 0, 0) if depth else load(at)
                for k in range(depth):
                    others = load(np.intp(panels.ctypes.data) + 8 * (j * depth + k * LANES))
                    gap = others - a[i, k]
                    total = total + gap * gap
                store(formula(total, norm, norms, parameters), at)
            for j in range(whole, width):
                sums[i, j] = spare[j - whole]

    # Numba names the cache after this, and sees changes to this file alone.
    sources = b"".join(each.__loader__.get_data(each.__file__) for each in (module, lanes))  # type: ignore[union-attr]
    apply.__qualname__ = f"{formula.__name__}_{hashlib.sha256(sources).hexdigest()[:12]}"
    return jit(apply)
