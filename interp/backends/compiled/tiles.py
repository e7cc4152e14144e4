"""The passes over float32 tiles that the sparse method makes while it is set up."""

from typing import Any

import numpy as np
from numba import carray, types
from numba.extending import intrinsic

from interp.backends.compiled.jit import jit


@jit
def add_scores(tile: Any, down: Any, across: Any, groups: Any, scores: Any) -> None:
    """Row i adds (tile·downᵢ·across)⁴ to the scores of its group."""
    for i in range(len(tile)):
        row, totals, weight = tile[i], scores[groups[i]], down[i]
        for j in range(len(row)):
            # The constant keeps the fourth power out of the subnormal range, which is slow.
            square = (row[j] * weight * across[j]) ** 2 + np.float32(1e-12)
            totals[j] += square * square


@jit
def gather_lower(addresses: Any, edges: Any, rows: Any, block: Any) -> None:
    """Fill the lower triangle for these rising rows. Tile (i, j) is at addresses[i, j].

    A row of tiles whose addresses are zero is left out.
    """
    starts = np.searchsorted(rows, edges)
    for i in range(len(edges) - 1):
        for j in range(i + 1 if addresses[i, 0] else 0):
            shape = edges[i + 1] - edges[i], edges[j + 1] - edges[j]
            tile = carray(_floats(addresses[i, j]), shape)
            columns = (rows[starts[j] : starts[j + 1]] - edges[j]).astype(np.uint32)
            for a in range(starts[i], starts[i + 1]):
                source, target = tile[rows[a] - edges[i]], block[a, starts[j] : starts[j + 1]]
                for b in range(len(columns)):
                    target[b] = source[columns[b]]


@intrinsic
def _floats(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float32)(types.int64), generate
