"""Losses, against scikit-learn's metrics and finite differences; and adding a new one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special
from sklearn import metrics
from sklearn.linear_model import PoissonRegressor, Ridge

from dasksemble import SuperLearnerRegressor, cross_validate
from dasksemble._core.losses import BrierScore, LogisticLoss, Loss, SoftmaxLoss, SquaredError
from dasksemble._core.outcomes import Continuous
from dasksemble.metalearners import NonNegativeRegressor


def probabilities(seed, k, n=30):
    rng = np.random.default_rng(seed)
    return rng.dirichlet(np.full(k, 5.0), n), np.arange(n) % k, rng.random(n) + 0.1


@given(st.integers(0, 10**6))
def test_risks_are_scikit_learns(seed):
    two, three = probabilities(seed, 2), probabilities(seed, 3)
    for loss, metric, (p, y, weight) in [
        (LogisticLoss(), metrics.log_loss, two),
        (SquaredError(), metrics.brier_score_loss, two),
        (SoftmaxLoss(), metrics.log_loss, three),
        (BrierScore(), metrics.brier_score_loss, three),
    ]:
        p = p[:, 1] if p.shape[1] == 2 else p
        assert_allclose(loss.risks(p[:, None], y, weight), metric(y, p, sample_weight=weight))
        assert_allclose(loss.inverse_link(loss.link(p)), p)
        assert_allclose(loss.values_at(loss.link(p), y), loss.values(p, y))


@given(st.integers(0, 10**6))
def test_derivatives_are_those_of_the_values(seed):
    p, y, weight = probabilities(seed, 2)
    loss, step = LogisticLoss(), 1e-4
    score = loss.link(p[:, 1])
    below, at, above = (weight * loss.values_at(score + k * step, y) for k in (-1, 0, 1))
    first, second = loss.derivatives(score, y, weight)
    assert_allclose(first, (above - below) / (2 * step), atol=1e-6)
    assert_allclose(second, (above - 2 * at + below) / step**2, atol=1e-5)


class Poisson(Loss):
    """A loss with a link, written as docs/how-it-works.md says."""

    def values(self, prediction, y):
        return special.kl_div(y, prediction)

    def link(self, prediction):
        return np.log(prediction)

    def inverse_link(self, score):
        return np.exp(score)

    def derivatives(self, score, y, weight):
        return weight * (np.exp(score) - y), weight * np.exp(score)


class PoissonWeights(NonNegativeRegressor):
    def _loss(self):
        return Poisson()


def test_a_new_loss_serves_evaluation_stacking_and_prediction(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.random((600, 2))
    y = rng.poisson(np.exp(2 + X[:, 0] - X[:, 1]))
    learners = [Ridge(30), PoissonRegressor(alpha=1)]
    model = SuperLearnerRegressor(learners, final_estimator=PoissonWeights(), cv=3, random_state=0)

    model.set_params(estimators=learners[:1]).fit(X, y)
    plain = PoissonRegressor(alpha=0, tol=1e-10).fit(np.log(model.level_one_.to_numpy()), y)
    assert_allclose(model.predict(X), plain.predict(np.log(model.transform(X))), rtol=1e-5)

    monkeypatch.setitem(Continuous.losses, "poisson", Poisson())
    result = cross_validate(model.set_params(estimators=learners), X, y, cv=3, loss="poisson")
    p = result.predictions.iloc[:, 0]
    assert result.risk["risk"].iloc[0] == pytest.approx(metrics.mean_poisson_deviance(y, p) / 2)
