"""The published tables, beside what dasksemble measures. Each cell is measured / published.

Usage: python benchmarks/papers.py DATA [SECTION ...]
DATA holds yacht.csv, diamond17.csv, the Higgs files and polley/; docs/papers.md names the sources.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import polley
from measure import machine
from peers import sim_1
from scipy import stats
from sklearn.base import clone
from sklearn.ensemble import (
    BaggingRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LassoCV, LinearRegression, Ridge
from sklearn.metrics import mean_squared_error, r2_score, roc_auc_score
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from dasksemble import SubsembleRegressor, SuperLearnerClassifier, SuperLearnerRegressor
from dasksemble.metalearners import NNLSRegressor

SETS, SUBSETS, FOLDS = ("sim1", "sim2", "yacht", "diamond"), (2, 3, 4, 5), 5


def trials(folder, name):
    """Ten pairs of training and test rows."""
    if name in ("yacht", "diamond"):
        table = pd.read_csv(
            folder / ("yacht.csv" if name == "yacht" else "diamond17.csv")
        ).to_numpy()
        for train, test in KFold(10, shuffle=True, random_state=0).split(table):
            yield table[train, :-1], table[train, -1], table[test, :-1], table[test, -1]
        return
    for rng in map(np.random.default_rng, range(10)):
        if name == "sim1":
            X = rng.normal(0, 3, (11_000, 20))
            y = sim_1(X) + rng.normal(0, 3, len(X))
        else:
            X = rng.normal(0, 4, (11_000, 200))
            y = np.log(np.abs(X)).sum(axis=1) - 1 + rng.normal(0, 5, len(X))
        yield X[:1000], y[:1000], X[1000:], y[1000:]


def learners(name, y):
    """R's defaults for lm, cv.glmnet, rpart and randomForest, with fewer trees and penalties."""
    lasso = LassoCV(alphas=20, eps=0.05 if name == "sim2" else 1e-4, cv=5, tol=1e-3, max_iter=5000)
    forest = {"max_features": 1 / 3, "min_samples_split": 6, "random_state": 0}
    tree = {"min_samples_split": 20, "min_samples_leaf": 7, "random_state": 0}
    return {
        "linear": LinearRegression(),
        "lasso": make_pipeline(StandardScaler(), lasso),
        "tree": DecisionTreeRegressor(ccp_alpha=0.01 * y.var(), **tree),
        "forest": RandomForestRegressor(25 if name == "sim2" else 50, **forest),
    }


def subsemble(learner, J, seed, clip=False):
    options = {"final_estimator": "linear", "random_state": seed, "clip": clip}
    return SubsembleRegressor(learner, subsets=J, cv=FOLDS, **options)


def number(value):
    return f"{value / 1e3:.0f}k" if 1e4 <= value < 1e7 else f"{value:.4g}"


def marks(errors, full):
    p = stats.ttest_rel(errors, full).pvalue
    return ("*" if errors.mean() < full.mean() else "'") * int(
        np.sum(p < [0.1, 0.05, 0.01] * np.ones(3))
    )


def errors_of(folder, name, kind, clip):
    """Trials x (full, Subsembles, naive averages)."""
    rows = []
    for seed, (X, y, X_test, y_test) in enumerate(trials(folder, name)):
        learner = learners(name, y)[kind]
        models = [subsemble(learner, J, seed, clip).fit(X, y) for J in SUBSETS]
        models = [clone(learner).fit(X, y), *models, *(model.restack("mean") for model in models)]
        rows.append([mean_squared_error(y_test, model.predict(X_test)) for model in models])
    return np.array(rows)


def table_1(folder):
    lines = (Path(__file__).parent / "published.txt").read_text().splitlines()
    rows = [(line.split(), False) for line in lines if not line.startswith("#")]
    rows += [(row, True) for row, _ in rows if row[0] == "yacht" and row[1] in ("linear", "lasso")]
    print("| Data | Learner | Full | Method | J = 2 | J = 3 | J = 4 | J = 5 |\n" + "|---" * 8 + "|")
    off, claims = [], []
    for (name, kind, *published), clip in rows:
        errors, cells = errors_of(folder, name, kind, clip), []
        for i, (column, text) in enumerate(zip(errors.T, published, strict=True)):
            value, mark = float(text.rstrip("*'")), marks(column, errors[:, 0]) if i else ""
            claim = text[len(text.rstrip("*'")) :]
            cells.append(f"`{number(column.mean())}{mark} / {number(value)}{claim}`")
            if name.startswith("sim") and abs(column.mean() / value - 1) > 0.05:
                off.append(f"{name} {kind} {cells[-1]}")
            if claim and not clip:
                claims.append(claim[0] == mark[:1])
        label = f"{kind}, `clip=True`" if clip else kind
        print(f"| {name} | {label} | {cells[0]} | Subsemble | {' | '.join(cells[1:5])} |")
        print(f"| | | | naive | {' | '.join(cells[5:])} |", flush=True)
    print(f"\n{72 - len(off)} of 72 simulated cells are within 5%. The others: {'; '.join(off)}")
    print(f"{sum(claims)} of {len(claims)} published significant differences recur at p < 0.10.")


def table_2(folder):
    published = [
        (228.4, 194.7, "< 0.01"),
        (263.9, 250.7, "< 0.01"),
        (4.827, 4.046, "0.07"),
        (284171, 248882, "0.02"),
    ]
    print("| Data | Full fits only | With Subsembles | p |\n|---|---|---|---|")
    for name, (alone, together, p) in zip(SETS, published, strict=True):
        errors = []
        for seed, (X, y, X_test, y_test) in enumerate(trials(folder, name)):
            full = list(learners(name, y).items())
            parts = [
                (f"{k}{J}", subsemble(e, J, seed).set_params(cv=3)) for k, e in full for J in (2, 5)
            ]
            model = SuperLearnerRegressor(
                full + parts, cv=3, final_estimator="nnls", random_state=seed
            )
            Z, new = model.fit(X, y).level_one_.to_numpy(), model.transform(X_test)
            stacks = [NNLSRegressor().fit(Z[:, :m], y).predict(new[:, :m]) for m in (4, 12)]
            errors.append([mean_squared_error(y_test, stack) for stack in stacks])
        (first, second), test = np.mean(errors, axis=0), stats.ttest_rel(*np.transpose(errors))
        cells = [f"{number(first)} / {number(alone)}", f"{number(second)} / {number(together)}"]
        print(f"| {name} | {' | '.join(cells)} | {test.pvalue:.2g} / {p} |", flush=True)


def rivals(folder, J=4):
    """Linear regression. BAVGM corrects each subset's fit with one bootstrap refit."""
    print("| Data | Full | Subsemble | Bagging | AVGM | BAVGM |\n" + "|---" * 6 + "|")
    for name in SETS:
        errors = []
        for seed, (X, y, X_test, y_test) in enumerate(trials(folder, name)):
            rng, ols = np.random.default_rng(seed), LinearRegression()
            subsets = np.array_split(rng.permutation(len(y)), J)
            resamples = [rng.choice(rows, len(rows)) for rows in subsets]
            avgm, again = (
                np.mean([ols.fit(X[rows], y[rows]).predict(X_test) for rows in parts], axis=0)
                for parts in (subsets, resamples)
            )
            bagging = BaggingRegressor(ols, J, max_samples=1 / J, random_state=seed)
            fitted = [m.fit(X, y).predict(X_test) for m in (ols, subsemble(ols, J, seed), bagging)]
            errors.append(
                [mean_squared_error(y_test, p) for p in (*fitted, avgm, 2 * avgm - again)]
            )
        print(f"| {name} | {' | '.join(map(number, np.mean(errors, axis=0)))} |")


def four_simulations(_folder, repeats=20):
    functions = [
        lambda x: -2 * (x < -3) + 2.55 * (x > -2) - 2 * (x > 0) + 4 * (x > 2) - (x > 3),
        lambda x: 6 + 0.4 * x - 0.36 * x**2 + 0.005 * x**3,
        lambda x: 2.83 * np.sin(np.pi * x / 2),
        lambda x: 4 * np.sin(3 * np.pi * x) * (x > 0),
    ]
    published = [
        (0.741, 0.729, 0.422),
        (0.754, 0.758, 0.189),
        (0.760, 0.757, 0.107),
        (0.496, 0.509, -0.018),
    ]
    library = [
        LinearRegression(),
        make_pipeline(PolynomialFeatures(2), LinearRegression()),
        *(make_pipeline(SplineTransformer(knots), Ridge(0.05)) for knots in (4, 8, 16, 40)),
        *(KNeighborsRegressor(k, weights="distance") for k in (3, 10)),
        RandomForestRegressor(20, min_samples_leaf=3),
        GradientBoostingRegressor(n_estimators=40, max_depth=2, subsample=0.5),
    ]
    print("| Simulation | Super Learner | Discrete | Linear |\n|---|---|---|---|")
    for i, (function, theirs) in enumerate(zip(functions, published, strict=True), 1):
        scores = []
        for seed in range(repeats):
            rng = np.random.default_rng(seed)
            X = rng.uniform(-4, 4, (10_100, 1))
            y = function(X[:, 0]) + rng.normal(size=len(X))
            model = SuperLearnerRegressor(library, cv=10, final_estimator="nnls", random_state=seed)
            model.fit(X[:100], y[:100])
            models = (model, model.restack("best"), model.estimators_[0])
            scores.append([r2_score(y[100:], each.predict(X[100:])) for each in models])
        cells = [f"{a:.3f} / {b:.3f}" for a, b in zip(np.mean(scores, axis=0), theirs, strict=True)]
        print(f"| {i} | {' | '.join(cells)} |", flush=True)


def higgs(folder):
    train, test = (pd.read_csv(folder / f"higgs_{part}.csv") for part in ("train_10k", "test_5k"))
    boosting = GradientBoostingClassifier(n_estimators=10, learning_rate=0.2, min_samples_leaf=2)
    library = [boosting, RandomForestClassifier(50, max_depth=20)]
    model = SuperLearnerClassifier(library, cv=5, random_state=0).fit(train, "response")
    best = max(roc_auc_score(test["response"], column) for column in model.transform(test).T)
    print(f"Best learner: AUC {best:.4f} / 0.7692")
    for name, final, theirs in [
        ("Probabilities", "linear", 0.7731),
        ("Logits", "nonnegative", 0.7731),
    ]:
        auc = roc_auc_score(test["response"], model.restack(final).predict_proba(test)[:, 1])
        print(f"{name}: AUC {auc:.4f} / {theirs}")


def thirteen_sets(folder):
    print(polley(folder, SuperLearnerRegressor(random_state=0)).round(3).to_string())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(machine())
    for section in (table_1, table_2, rivals, four_simulations, higgs, thirteen_sets):
        if section.__name__ in (sys.argv[2:] or [section.__name__]):
            print(f"\n## {section.__name__}\n")
            section(Path(sys.argv[1]))
