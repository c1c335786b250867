"""The models at the end of the built-in learners, against independent calculations."""

import numpy as np
import pytest
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_friedman1
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from dasksemble._core import clock
from dasksemble._solvers import kriging
from dasksemble._solvers.cells import nearest, overlapping_cells
from dasksemble._solvers.perceptron import Trainer
from dasksemble.gaussian_process import LocalProcessClassifier, LocalProcessRegressor
from dasksemble.network import NetworkClassifier, NetworkRegressor
from dasksemble.piloted import PilotedBoostingClassifier, PilotedBoostingRegressor
from tests.support import output, regression

X, Y = regression(200)
Y = (Y - Y.mean()) / Y.std()
MODELS = pytest.mark.parametrize(
    "model",
    [
        *(LocalProcessRegressor(), NetworkRegressor(), PilotedBoostingRegressor()),
        *(LocalProcessClassifier(), NetworkClassifier(), PilotedBoostingClassifier()),
    ],
    ids=lambda model: type(model).__name__,
)


@pytest.mark.parametrize("smooth", [False, True])
def test_one_cell_is_scikit_learns_gaussian_process(smooth):
    weight, new = np.linspace(0.5, 2, 200), regression(20, seed=1)[0]
    model = LocalProcessRegressor(smooth=smooth, random_state=0).fit(X, Y, weight)
    options = {"is_smooth": smooth, "rotates": True, "n_steps": 40, "rng": np.random.default_rng(0)}
    metric, noise = kriging.learn_kernel(X, Y[:, None], weight, **options)
    kernel = Matern(3**0.5, nu=1.5) if smooth else Matern(1, nu=0.5)
    mean = np.average(Y, weights=weight)
    exact = GaussianProcessRegressor(kernel, alpha=noise / weight, optimizer=None)
    expected = mean + exact.fit(X @ metric, Y - mean).predict(new @ metric)
    assert_allclose(model.predict(new), expected, atol=5e-3)


@pytest.mark.parametrize("smooth", [False, True])
def test_the_likelihoods_gradient_against_finite_differences(smooth):
    x, y, weight = X[:30], Y[:30] - Y[:30].mean(), np.linspace(0.5, 2, 30)
    kernel = Matern(3**0.5, nu=1.5) if smooth else Matern(1, nu=0.5)

    def loss(values):
        covariance = kernel(x @ values[:9].reshape(3, 3)) + np.diag(np.exp(values[9]) / weight)
        return (
            30 * np.log(y @ np.linalg.solve(covariance, y)) + np.linalg.slogdet(covariance)[1]
        ) / 2

    metric = np.eye(3) + np.arange(9).reshape(3, 3) / 20
    of_metric, of_noise = kriging._gradients(
        x, y[:, None], weight, kriging.Kernel(metric, 0.2), smooth, 0
    )
    expected = optimize.approx_fprime(np.append(metric, np.log(0.2)), loss, 1e-6)
    assert_allclose(np.append(of_metric, of_noise), expected, rtol=5e-3, atol=5e-3)


def test_cells_hold_their_own_points_and_stay_small_among_ties():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(4000, 3))
    centres, members = overlapping_cells(points, 100, rng)
    assert all(row in members[cell] for row, cell in enumerate(nearest(points, centres)))
    _, members = overlapping_cells(np.sign(points[:, :1]), 100, rng)
    assert [len(each) for each in members] == [500, 500]


def test_local_processes_beat_boosting_on_a_smooth_function():
    X, y = make_friedman1(3000, 8, noise=0.1, random_state=0)
    ours, boosting = (
        1 - model.fit(X[:2500] - 0.5, y[:2500]).score(X[2500:] - 0.5, y[2500:])
        for model in (LocalProcessRegressor(random_state=0), LGBMRegressor(verbose=-1, n_jobs=1))
    )
    assert ours < boosting / 2


def test_backpropagation_against_finite_differences():
    x, rng = X[:8].astype(np.float32), np.random.default_rng(0)
    trainer = Trainer(x, (4, 3), np.zeros(2), batch_rows=8, rng=rng)
    trainer.parameters[:] = start = rng.normal(size=len(trainer.parameters))

    def scores(parameters):
        trainer.parameters[:], trainer.rng = parameters, np.random.default_rng(1)
        return trainer.forward(x)

    expected = optimize.approx_fprime(
        start, lambda at: float(np.square(scores(at)).sum()) / 2, 1e-3
    )
    trainer.step(scores(start), learning_rate=0)
    assert_allclose(trainer.mean, expected, rtol=0.02, atol=0.05)


def test_the_pilot_stops_on_noise_and_goes_on_with_signal():
    X, y = make_friedman1(1000, noise=0.1, random_state=0)
    model = PilotedBoostingRegressor(num_leaves=4, random_state=0)
    assert model.fit(X, y).booster_.num_trees() > 200
    n_rounds = model.fit(X, y[::-1]).booster_.num_trees()
    options = {"num_leaves": 4, "min_child_samples": 10, "reg_lambda": 1, "verbose": -1}
    on_all_rows = LGBMRegressor(n_estimators=n_rounds, **options).fit(X, y[::-1])
    assert n_rounds < 60
    assert_allclose(model.predict(X), on_all_rows.booster_.predict(X))


@MODELS
def test_weights_count_and_rows_without_any_do_not(model):
    is_heavy = np.arange(200) % 2 == 1
    model, y = clone(model).set_params(random_state=0), is_heavy * 1
    weight = np.where(is_heavy, 1.8, 0.2)
    weight[:50] = 0
    weighted = output(model.fit(X, y, weight), X)
    assert_allclose(weighted, output(model.fit(X[50:], y[50:], weight[50:]), X))
    assert np.c_[weighted][:50, -1].mean() > 0.6


@MODELS
def test_a_model_with_no_time_left_still_predicts(model):
    model, y = clone(model).set_params(random_state=0), Y > 0 if is_classifier(model) else Y
    with clock.allowance(1e-9):
        hurried = output(model.fit(X, y), X)
    assert np.isfinite(hurried).all() and not np.allclose(hurried, output(model.fit(X, y), X))
