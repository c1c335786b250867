"""What users stored must open in every later release. tests/stored_examples.py made the files."""

import lzma
import pickle
import shutil
import tarfile
from importlib.metadata import version

import dask
import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose
from packaging.version import Version
from sklearn.base import clone
from sklearn.linear_model import Ridge

from dasksemble import SubsembleRegressor
from dasksemble._execution.store import Store
from tests import stored_examples
from tests.stored_examples import STORED
from tests.support import output

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
MADE_WITH = {
    "scikit-learn": "1.9.1",
    "lightgbm": "4.7.0",
    "numpy": "2.4.6",
    "pandas": "3.1.2",
    "scipy": "1.17.1",
}
# `.ci/versions oldest` ends with a run on the right versions for these.
VERSION_BOUND = {"scikit-learn": b"sklearn.tree._tree", "scipy": b"BSpline"}
SAME = {name: version(name) == made for name, made in MADE_WITH.items()}


def minor(text):
    return Version(text).release[:2]


def load(path):
    with lzma.open(path) as file:
        return pickle.load(file)


def ids(path):
    return f"{path.parent.name}-{path.name.split('.')[0]}"


@pytest.mark.parametrize("path", sorted(STORED.glob("pickle-*/*.pickle")), ids=ids)
def test_stored_ensemble_opens_whole(path):
    model, data, expected = pickle.loads(path.read_bytes())
    assert_allclose(output(model, data), expected)
    assert_allclose(output(model.restack("nonnegative").prune(), data), expected, atol=1e-9)
    assert model.summary()["weight"].equals(model.weights_) and len(model.level_one_) == 60
    assert (model.cv, model.random_state, model.final_estimator) == (2, 0, "nonnegative")
    if SAME["scikit-learn"]:  # later versions give its learners parameters that these lack
        refitted = clone(model).fit(data, model.predict(data))
        assert refitted.level_one_.shape == model.level_one_.shape


@pytest.mark.parametrize("path", sorted(STORED.glob("pickle-*/*.pickle.xz")), ids=ids)
def test_stored_ensemble_predicts_as_it_did(path):
    content = lzma.decompress(path.read_bytes())
    for name, part in VERSION_BOUND.items():
        if part in content and minor(version(name)) != minor(MADE_WITH[name]):
            pytest.skip(f"It holds a part that opens only in the {name} that made it")
    model, rows, expected, by_model = load(path)
    for _ in range(4):  # from the third call on, kernels predict
        assert_allclose(output(model, rows), expected, rtol=1e-6)
        assert_allclose(model.transform(rows), by_model, rtol=1e-6, atol=1e-12)
    assert_allclose(output(pickle.loads(pickle.dumps(model)), rows), expected, rtol=1e-6)
    is_skipped = model.summary()["risk_basis"] == "skipped"
    assert list(is_skipped.index[~is_skipped]) == list(model.cv_risk_.index)
    assert is_skipped.any() == (model.time_limit is not None)
    assert type(model).__name__ in model._repr_html_()


@pytest.mark.parametrize("path", sorted(STORED.glob("pickle-*/*.skops.xz")), ids=ids)
def test_stored_skops_file_predicts_as_it_did(path):
    data = lzma.decompress(path.read_bytes())
    model = skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data))
    _, rows, expected, _ = load(path.with_name(path.name.replace("skops", "pickle")))
    assert_allclose(output(model, rows), expected, rtol=1e-6)


@pytest.mark.parametrize("path", sorted(STORED.glob("pickle-*/regions-table.pickle.xz")), ids=ids)
def test_stored_subsemble_takes_a_batch(path):
    model, rows, _, by_model = load(path)
    model.partial_fit(*stored_examples.table(1000, seed=2))
    assert_allclose(model.transform(rows)[:, : by_model.shape[1]], by_model, rtol=1e-6)
    assert model.summary().groupby("batch")["weight"].sum().gt(0).all()


@pytest.mark.parametrize("path", sorted(STORED.glob("pickle-*/*.result.xz")), ids=ids)
def test_stored_evaluation_opens_whole(path):
    (result, risk), again = load(path), stored_examples.evaluation()
    assert_allclose(result.risk, risk)
    assert_allclose(result.predictions, again.predictions, atol=1e-6)
    assert_allclose(result.weights, again.weights, atol=1e-5)
    assert result.fold.equals(again.fold) and "log loss" in result._repr_html_()
    assert bool(result.estimators) == path.name.startswith("kept-models")
    if result.estimators:
        X, _ = stored_examples.matrix(90)
        assert_allclose(result.predict_proba(X), result.predictions["ensemble"])


def entries(folder):
    return {path.name for path in (folder / "fits").iterdir()}


def test_stored_checkpoint_resumes(tmp_path):
    """The store was written with random_state=None, so this needs its seed."""
    folder = shutil.copytree(STORED / "checkpoint-1", tmp_path / "store")
    before = entries(folder)
    assert all(Store(folder).load(name) is not None for name in before)
    level_one, _ = pickle.loads((STORED / "checkpoint-1.expected").read_bytes())
    data = np.arange(120.0).reshape(60, 2) ** 2 % 17
    with dask.config.set(scheduler="sync"):
        model = SubsembleRegressor(Ridge(), cv=2, checkpoint=folder).fit(data, data[:, 0] % 5)
    assert_allclose(model.level_one_, level_one)
    # Another version's six fits are all redone.
    assert len(entries(folder) - before) == (0 if SAME["scikit-learn"] else 6)


def test_stored_checkpoint_is_reused_where_its_keys_were_sound(tmp_path):
    with tarfile.open(STORED / "checkpoint-1-learners.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    folder, expected = tmp_path / "store", load(STORED / "checkpoint-1-learners.expected.xz")
    before, refitted = entries(folder), set()
    for name, level_one in stored_examples.checkpointed(folder):
        if entries(folder) != before:
            refitted.add(name)
        else:
            assert_allclose(level_one, expected[name])
        before = entries(folder)
    # The keys of 0.1.0 left out the code of the built-in learners.
    required, allowed = {"library"}, {"library"}
    if not SAME["scikit-learn"]:
        required = allowed = set(expected)
    if not SAME["lightgbm"]:
        required = allowed = required | {"stack"}
    if not (SAME["numpy"] and SAME["pandas"]):  # the clusters are stored in their arrays
        allowed = allowed | {"clustered"}
    assert required <= refitted <= allowed
