"""Losses of predictions: one value per row for regression and two classes, else one per class."""

from __future__ import annotations

import numpy as np


def trim_for(y: np.ndarray, weight: np.ndarray | None) -> float:
    """A floor for probabilities that is far below the rarest class's share."""
    counts = np.bincount(y, weight)
    return float(1e-3 * counts[counts > 0].min() / counts.sum())


def squared_errors(prediction: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For probabilities this is the Brier score."""
    if prediction.ndim == 2:
        return np.square(prediction - np.eye(prediction.shape[1])[y]).sum(axis=1)
    return np.square(prediction - y)


def log_losses(prediction: np.ndarray, y: np.ndarray, trim: float) -> np.ndarray:
    if prediction.ndim == 2:
        return -np.log(np.maximum(prediction[np.arange(len(y)), y], trim))
    return -np.log(np.maximum(np.where(y, prediction, 1 - prediction), trim))


def risks(Z: np.ndarray, y: np.ndarray, weight: np.ndarray | None, classify: bool) -> np.ndarray:
    """Each model's mean squared error or log loss. Z is rows x models (x classes)."""
    trim = trim_for(y, weight) if classify else 0
    columns = (Z[:, m] for m in range(Z.shape[1]))
    losses = (log_losses(z, y, trim) if classify else squared_errors(z, y) for z in columns)
    return np.array([np.average(loss, weights=weight) for loss in losses])


def auc_placements(
    prediction: np.ndarray, positive: np.ndarray, weight: np.ndarray
) -> tuple[float, np.ndarray]:
    """The AUC, and for each row the share of the other class that it is rightly ranked against.

    Ties count one half.
    """
    rank = np.unique(prediction, return_inverse=True)[1]
    positives, negatives = (
        np.bincount(rank, weight * positive),
        np.bincount(rank, weight * ~positive),
    )
    below = (np.cumsum(negatives) - negatives / 2) / negatives.sum()
    above = 1 - (np.cumsum(positives) - positives / 2) / positives.sum()
    return float(positives @ below / positives.sum()), np.where(positive, below[rank], above[rank])
