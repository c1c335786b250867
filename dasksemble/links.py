"""Put predictions on the scale on which a linear model for their loss adds them up."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special
from sklearn.base import BaseEstimator, TransformerMixin

__all__ = ["Link"]

LINK_OF_LOSS = {"poisson": "log", "gamma": "log", "binomial": "logit"}

_FLOOR = 1e-4  # of the mean prediction


class Link(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """The first step for level one in the default metalearner of ``passthrough=True``.

    Parameters
    ----------
    name : {"identity", "log", "logit"}, default="identity"
    """

    def __init__(self, name: str = "identity") -> None:
        self.name = name

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Learn how near a prediction may be to 0."""
        self.floor_ = _FLOOR * float(np.abs(_dense(X)).mean()) or _FLOOR
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """A dense matrix."""
        Z = _dense(X)
        if self.name == "log":
            return np.log(np.maximum(Z, self.floor_))
        if self.name == "logit":
            return special.logit(Z.clip(self.floor_, 1 - self.floor_))
        return Z


def _dense(X: ArrayLike) -> np.ndarray:
    return sparse.csr_matrix(X).toarray() if sparse.issparse(X) else np.asarray(X, dtype=float)
