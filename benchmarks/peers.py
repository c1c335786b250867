"""What a user could run in place of dasksemble."""

import os
import subprocess
import tempfile

import numpy as np
from joblib import Parallel, cpu_count, delayed, parallel_config
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import Pipeline
from threadpoolctl import threadpool_limits


def rows(X, index):
    return X.iloc[index] if hasattr(X, "iloc") else X[index]


def output(model, X):
    if not is_classifier(model):
        return model.predict(X)
    probabilities = model.predict_proba(X)
    return probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities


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
        self.models = results[: len(subsets)]
        Z = np.empty((len(y), len(subsets), *results[-1].shape[1:]))
        for i, prediction in enumerate(results[len(subsets) :]):
            Z[folds[i % len(folds)], i // len(folds)] = prediction
        logistic = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-8)
        self.final = logistic if is_classifier(self.learner) else LinearRegression()
        self.final.fit(_independent_columns(Z), y, weight)
        return self

    def output(self, X):
        return output(
            self.final,
            _independent_columns(np.stack([output(model, X) for model in self.models], axis=1)),
        )


def _independent_columns(Z):
    """A model's probabilities sum to 1, which would make Newton's method fail."""
    return Z if Z.ndim == 2 else Z[:, :, 1:].reshape(len(Z), -1)


def _fit_on_thread(*arguments):
    # OpenMP's limit is per thread. The controller is made once, since that takes milliseconds.
    with _OPENMP.limit(limits=1):
        return _fit(*arguments)


def _openmp():
    import sklearn.ensemble  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="openmp")


_OPENMP = _openmp()


def last(learner):
    return learner[-1] if isinstance(learner, Pipeline) else learner


def mean_prediction(models, X, across):
    """The models' own predictions, with the cores spread across models or inside each."""
    for model in models:
        if "n_jobs" in model.get_params() and "linear_model" not in type(model).__module__:
            model.set_params(n_jobs=1 if across else cpu_count())
    if not across:
        return sum(output(model, X) for model in models) / len(models)

    def predict(model):
        with _OPENMP.limit(limits=1):
            return output(model, X)

    with threadpool_limits(1):
        return sum(Parallel(-1, backend="threading")(map(delayed(predict), models))) / len(models)


_MLENS = """
import sys, numpy as np
from mlens.ensemble import Subsemble
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import *
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
X, y, X_test, y_test = np.load(sys.argv[1]).values()
print(flush=True)
for learner in sys.stdin:
    model = Subsemble(partitions=int(sys.argv[2]), folds=int(sys.argv[3]), n_jobs=-1)
    model.add([eval(learner)]).add_meta(LinearRegression()).fit(X, y)
    print(np.mean((model.predict(X_test) - y_test) ** 2), flush=True)
"""


def mlens(learner, X, y, X_test, y_test, J, V, stack):
    """mlens needs an old interpreter. That starts untimed; its time includes the test rows."""
    path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "data.npz")
    np.savez(path, X, y, X_test, y_test)
    command = [os.environ["MLENS_PYTHON"], "-c", _MLENS, path, str(J), str(V)]
    env = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = stack.enter_context(subprocess.Popen(command, text=True, env=env, **pipes))
    process.stdout.readline()

    def fit():
        print(" ".join(repr(learner).split()), file=process.stdin, flush=True)
        return float(process.stdout.readline())

    return {"mlens": fit}


def sim_1(X):
    """The mean of y in the first simulation of Sapp, van der Laan and Canny (2013)."""
    x = dict(enumerate(X.T, 1))
    return (
        x[1] + np.sin(x[2]) + np.log(np.abs(x[3])) + x[4] ** 2 + x[5] * x[6]
        + (x[7] * x[8] * x[9] < 0) + (x[10] > 0) + x[11] * (x[11] > 0) + np.sqrt(np.abs(x[12]))
        + np.cos(x[13]) + 2 * x[14] + np.abs(x[15]) + (x[16] < -1) + x[17] * (x[17] < -1)
        - 2 * x[18] - x[19] * x[20]
    )  # fmt: skip
