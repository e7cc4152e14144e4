"""The names of the methods, as plans and reports give them."""

FLOAT32, SHIFTED, FLOAT64 = "cholesky-float32", "cholesky-float32-shifted", "cholesky-float64"
SPARSE, PIVOTED, LOW_RANK = "sparse-inverse-cholesky", "pivoted-cholesky", "low-rank-ridge"

CHOLESKYS = (FLOAT32, SHIFTED, FLOAT64)


def precision_of(method: str) -> str:
    return "float32" if method in (FLOAT32, SHIFTED, SPARSE) else "float64"
