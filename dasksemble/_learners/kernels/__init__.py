"""Faster ways to fit or predict with some estimators, which give their own results.

`protocol` says what a kernel must offer. A new one is listed here.
"""

from dasksemble._learners.kernels.least_squares import LeastSquaresKernel
from dasksemble._learners.kernels.lightgbm_trees import LightGBMKernel
from dasksemble._learners.kernels.linear import LinearKernel
from dasksemble._learners.kernels.logistic import LogisticKernel
from dasksemble._learners.kernels.protocol import FitKernel, TreeKernel
from dasksemble._learners.kernels.sklearn_trees import ForestKernel, HistogramKernel
from dasksemble._learners.kernels.xgboost_trees import XGBoostKernel

LEAST_SQUARES = LeastSquaresKernel()
FIT_KERNELS: tuple[FitKernel, ...] = (LEAST_SQUARES, LogisticKernel())
LINEAR = LinearKernel()
TREE_KERNELS: tuple[TreeKernel, ...] = (
    ForestKernel(),
    HistogramKernel(),
    LightGBMKernel(),
    XGBoostKernel(),
)
