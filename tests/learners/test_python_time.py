"""The estimate that decides whether fits go to processes."""

import pytest
from lightgbm import LGBMRegressor
from sklearn.ensemble import BaggingRegressor, HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import all_estimators

from dasksemble import default_library
from dasksemble._learners.python_time import Size, python_seconds

SMALL, LARGE = Size(n_rows=100, n_values=500), Size(n_rows=100_000, n_values=2_000_000)


@pytest.mark.parametrize(
    "learner",
    [
        RandomForestRegressor(),
        LGBMRegressor(),
        make_pipeline(StandardScaler(), Ridge()),
        GridSearchCV(Ridge(), {"alpha": [1, 2]}),
        *dict(default_library(False, 100_000, 20, scalable=True)).values(),
    ],
)
def test_compiled_learners_stay_on_threads_once_the_data_is_large(learner):
    assert python_seconds(learner, LARGE) == 0 < python_seconds(learner, SMALL)


def test_the_estimate_grows_with_the_number_of_fits_inside():
    one = python_seconds(HistGradientBoostingRegressor(max_iter=1), LARGE)
    ten = HistGradientBoostingRegressor(max_iter=10)
    assert python_seconds(ten, LARGE) == pytest.approx(10 * one)
    assert python_seconds(BaggingRegressor(ten, 3), LARGE) == pytest.approx(30 * one)
    search = GridSearchCV(make_pipeline(StandardScaler(), ten), {"a": [1, 2], "b": [1, 2, 3]})
    assert python_seconds(search, LARGE) == pytest.approx(6 * 5 * 10 * one)


def test_a_frozen_model_costs_nothing():
    assert python_seconds(FrozenEstimator(BaggingRegressor()), SMALL) == 0


def test_a_gaussian_process_on_few_values_is_not_taken_for_a_quick_fit():
    assert python_seconds(GaussianProcessRegressor(), Size(n_rows=1500, n_values=3000)) > 1


@pytest.mark.filterwarnings("ignore::FutureWarning")  # some of them are deprecated
def test_every_estimator_has_an_estimate_even_with_invalid_parameters():
    for _, kind in all_estimators():
        try:
            estimator = kind()
        except TypeError:  # it has a parameter with no default
            continue
        assert python_seconds(estimator, SMALL) > 0
        estimator.__dict__.update(dict.fromkeys(estimator.get_params(deep=False), "invalid"))
        assert python_seconds(estimator, SMALL) > 0
    assert python_seconds(GridSearchCV(Ridge(), {"alpha": 1}), SMALL) > 0
