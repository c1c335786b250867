"""Bring numbers within single precision, and do arithmetic on pairs of them."""

import numpy as np

_SAMPLED_ROWS = 2_000
_LARGEST = 1e30  # in single precision


def centres_and_scales(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column. The scale is a power of two, so that dividing by it is exact."""
    centres, usual_distances = np.zeros(numbers.shape[1]), np.ones(numbers.shape[1])
    for position, column in enumerate(numbers[:: len(numbers) // _SAMPLED_ROWS + 1].T):
        known = column[~np.isnan(column)]
        if len(known):
            centres[position] = np.median(known)
        distances = np.abs(known - centres[position])
        if distances.any():
            usual_distances[position] = np.median(distances[distances > 0])
    return centres, np.ldexp(1.0, np.frexp(usual_distances)[1])


def scaled(numbers: np.ndarray, centres: np.ndarray, scales: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return ((numbers - centres) / scales).clip(-_LARGEST, _LARGEST)


class Arithmetic:
    """The sum, difference, product and ratio of some pairs of columns.

    They are in the columns' own units, in which a sum or a ratio may mean something.

    Parameters
    ----------
    pairs : 2 x pairs, with the columns' positions.
    centres, scales : 2 x pairs x 1.
    """

    RESULTS = 4  # of each pair

    def __init__(self, pairs: np.ndarray, centres: np.ndarray, scales: np.ndarray) -> None:
        self.pairs, self.centres, self.scales = pairs, centres, scales
        self.common_scale = scales.max(axis=0)

    @np.errstate(all="ignore")
    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        """Features x rows, from columns x rows."""
        values = numbers[self.pairs]
        centred, uncentred = values - self.centres, values / self.scales
        a, b = uncentred[0], uncentred[1]
        four = np.empty((len(a), self.RESULTS, a.shape[1]))
        four[:, 0] = (centred[0] + centred[1]) / self.common_scale
        four[:, 1] = (centred[0] - centred[1]) / self.common_scale
        four[:, 2] = a * b
        four[:, 3] = np.where(b == 0, np.nan, a / b)
        return four.clip(-_LARGEST, _LARGEST, out=four).reshape(-1, a.shape[1])
