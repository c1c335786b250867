"""Subsemble and Super Learner on Dask, for any scikit-learn learner."""

from dasksemble.estimators import SubsembleClassifier, SubsembleRegressor

__version__ = "0.1.0"

__all__ = ["SubsembleClassifier", "SubsembleRegressor"]
