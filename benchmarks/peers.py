"""What a user could run in place of dasksemble."""

import numpy as np
from joblib import Parallel, cpu_count, delayed, parallel_config
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import Pipeline
from threadpoolctl import threadpool_limits


def rows(X, index):
    return X.iloc[index] if hasattr(X, "iloc") else X[index]


def output(model, X):
    return model.predict_proba(X)[:, 1] if is_classifier(model) else model.predict(X)


def _fit(learner, X, y, weight, train, test):
    name = f"{learner.steps[-1][0]}__" if isinstance(learner, Pipeline) else ""
    extra = {} if weight is None else {f"{name}sample_weight": weight[train]}
    model = clone(learner).fit(rows(X, train), y[train], **extra)
    return model if test is None else output(model, rows(X, test))


class Loop:
    """Subsemble as one would write it with joblib, with one BLAS and OpenMP thread per job."""

    def __init__(self, learner, backend):
        self.learner, self.backend = learner, backend

    def fit(self, X, y, subset, fold, weight=None):
        subsets = [np.flatnonzero(subset == j) for j in range(subset.max() + 1)]
        folds = [np.flatnonzero(fold == v) for v in range(fold.max() + 1)]
        jobs = [(own, None) for own in subsets]
        jobs += [(own[fold[own] != v], test) for own in subsets for v, test in enumerate(folds)]
        with threadpool_limits(1), parallel_config(self.backend, n_jobs=cpu_count()):
            call = delayed(_fit_on_thread if self.backend == "threading" else _fit)
            results = Parallel()(call(self.learner, X, y, weight, *job) for job in jobs)
        self.models, Z = results[: len(subsets)], np.empty((len(y), len(subsets)))
        for i, prediction in enumerate(results[len(subsets) :]):
            Z[folds[i % len(folds)], i // len(folds)] = prediction
        logistic = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-8)
        self.final = logistic if is_classifier(self.learner) else LinearRegression()
        self.final.fit(Z, y, weight)
        return self

    def output(self, X):
        return output(self.final, np.column_stack([output(model, X) for model in self.models]))


def _fit_on_thread(*arguments):
    # OpenMP's limit is per thread. The controller is made once, since that takes milliseconds.
    with _OPENMP.limit(limits=1):
        return _fit(*arguments)


def _openmp():
    import sklearn.ensemble  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="openmp")


_OPENMP = _openmp()
