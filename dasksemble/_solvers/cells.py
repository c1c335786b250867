"""Cover points with small overlapping cells, so that a kernel method takes linear time."""

import numpy as np
from scipy import sparse

from dasksemble._core.arrays import positions_by_code, slices
from dasksemble._solvers.kriging import distances

_OVERLAP = 2.5  # the cells that a point is in, on average
_CANDIDATES = 8  # the nearest cells, which are all that a point may join
_LLOYD_STEPS = 3
_MOST_CELLS = 2_000
_BATCH_VALUES = 2**18


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The number of each point's nearest centre."""
    half_squares = np.vecdot(centres, centres) / 2
    closeness = (points[rows] @ centres.T - half_squares for rows in _batches(points, centres))
    return np.concatenate([each.argmax(axis=1) for each in closeness])


def overlapping_cells(
    points: np.ndarray, cell_rows: int, rng: np.random.Generator
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The centres, and the members of each cell: its own points, and those nearest its border."""
    size = int(_OVERLAP * cell_rows)
    if len(points) <= 2 * size:
        return points[:1], [np.arange(len(points))]
    centres = _centres(points, min(len(points) // cell_rows, _MOST_CELLS), rng)
    cells, beyond = _candidates(points, centres)
    n_own = np.bincount(cells[:, 0], minlength=len(centres))
    members = []
    for cell, entries in enumerate(positions_by_code(cells.ravel(), len(centres))):
        wanted = int(np.clip(1.5 * n_own[cell], size, 2 * size))
        entries = rng.permutation(entries)  # equal points may be too many, and sorted by y
        closest = entries[np.argsort(beyond.ravel()[entries], kind="stable")[:wanted]]
        members.append((closest // cells.shape[1]).astype(np.int32))
    return centres, members


def _centres(points: np.ndarray, n_cells: int, rng: np.random.Generator) -> np.ndarray:
    """A few steps of k-means. scikit-learn's gives results that depend on its threads."""
    centres = np.unique(points[rng.choice(len(points), n_cells, replace=False)], axis=0)
    for _ in range(_LLOYD_STEPS):
        _, cell, counts = np.unique(
            nearest(points, centres), return_inverse=True, return_counts=True
        )
        averaging = sparse.csr_matrix((1 / counts[cell], (cell, np.arange(len(points)))))
        centres = averaging @ points
    return centres[np.unique(nearest(points, centres))]


def _candidates(points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest cells, its own first, and how far it lies beyond their borders."""
    n_kept = min(_CANDIDATES, len(centres))
    between_centres = distances(centres, centres)
    all_cells, all_beyond = [], []
    for rows in _batches(points, centres):
        distance = distances(points[rows], centres)
        cells = np.argpartition(distance, n_kept - 1)[:, :n_kept]
        cells = np.take_along_axis(cells, np.take_along_axis(distance, cells, 1).argsort(), 1)
        squares = np.square(np.take_along_axis(distance, cells, 1))
        all_cells.append(cells)
        all_beyond.append((squares - squares[:, :1]) / between_centres[cells[:, :1], cells])
    return np.concatenate(all_cells), np.concatenate(all_beyond)


def _batches(points: np.ndarray, centres: np.ndarray) -> list[slice]:
    return slices(len(points), len(points) * len(centres) // _BATCH_VALUES + 1)
