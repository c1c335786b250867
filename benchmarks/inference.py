"""Seeded simulations of the statistical claims: python benchmarks/inference.py"""

import time

import numpy as np
from measure import machine
from scipy import special
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score

from dasksemble import SubsembleRegressor, SuperLearnerClassifier, cv_auc


def auc_coverage(repeats=1000, n=5000, folds=10):
    """The target is the mean true AUC of the fold models, which is exact for normal classes."""
    rng, shift, covered = np.random.default_rng(0), np.full(10, 0.3), 0
    for _ in range(repeats):
        y = rng.integers(2, size=n)
        X = rng.normal(size=(n, len(shift))) + y[:, None] * shift
        fold, prediction, truth = rng.permutation(n) % folds, np.empty(n), []
        for v in range(folds):
            train = fold != v
            coef = np.linalg.solve(X[train].T @ X[train], X[train].T @ (y[train] - 0.5))
            prediction[~train] = X[~train] @ coef
            truth.append(special.ndtr(coef @ shift / np.linalg.norm(coef) / np.sqrt(2)))
        low, high = cv_auc(y, prediction, fold).ci
        covered += low <= np.mean(truth) <= high
    print(f"95% AUC interval, n = {n:,}: covers in {covered / repeats:.1%} of {repeats} runs")


def many_subsets(seed, n=1_000_000, p=10, J=1000):
    rng = np.random.default_rng(seed)
    X, X_test, coef = rng.normal(size=(n, p)), rng.normal(size=(20_000, p)), rng.normal(size=p)
    y, subset = X @ coef + rng.normal(size=n), rng.permutation(n) % J

    def excess(model):
        return np.mean((model.predict(X_test) - X_test @ coef) ** 2)

    start = time.perf_counter()
    model = SubsembleRegressor(LinearRegression(), subsets=J, random_state=seed).fit(X, y)
    seconds = time.perf_counter() - start
    ratio = excess(model) / excess(model.restack("mean"))
    y[subset == 3] = rng.permutation(y[subset == 3])
    weights = model.fit(X, y, subset=subset).weights_
    print(
        f"J = {J}, seed {seed}: excess error {ratio:.2f} x that of the mean, in {seconds:.1f} s; "
        f"a corrupted subset gets {weights.iloc[3]:g}, and {(weights > 0).sum()} get weight"
    )


def rare_class(seed, n=300_000):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2 * n, 6))
    y = rng.random(2 * n) < special.expit(X[:, 0] + 0.5 * np.abs(X[:, 1]) - 7.85)
    learners = [
        LogisticRegression(),
        HistGradientBoostingClassifier(max_iter=30, max_depth=3, l2_regularization=10),
        RandomForestClassifier(10, min_samples_leaf=200, max_samples=0.3),
    ]
    model = SuperLearnerClassifier(learners, cv=3, random_state=seed).fit(X[:n], y[:n])
    p = model.predict_proba(X[n:])[:, 1]
    best = max(roc_auc_score(y[n:], column) for column in model.transform(X[n:]).T)
    print(
        f"Prevalence {y.mean():.2%}, seed {seed}: AUC {roc_auc_score(y[n:], p):.4f}, "
        f"best learner {best:.4f}, mean probability {p.mean():.2%}"
    )


if __name__ == "__main__":
    print(machine())
    auc_coverage()
    for simulation in (many_subsets, rare_class):
        for seed in range(3):
            simulation(seed)
