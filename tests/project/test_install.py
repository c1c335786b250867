import site
import sys

import pytest

from tests.support import ROOT, run

PROGRAM = """
import sys, dasksemble, dask.array as da
from sklearn.linear_model import Ridge
assert dasksemble.__file__.startswith(sys.prefix), dasksemble.__file__
X = da.random.default_rng(0).random((1000, 3), chunks=(300, 3))
model = dasksemble.SubsembleRegressor(Ridge(1e-9)).fit(X, X.sum(axis=1))
print(model.predict([[1, 2, 3]]).round(3))
"""
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installs_outside_the_checkout(source, tmp_path):
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    python = tmp_path / "env" / "bin" / "python"
    if source == "wheel":  # with its own dependencies, which shows that they are all declared
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, cwd=ROOT)
        run(python, "-m", "pip", "install", *tmp_path.glob("*.whl"), cwd=tmp_path)
    else:
        run(python, "-m", "pip", "install", "--no-deps", f"git+{ROOT.as_uri()}", cwd=tmp_path)
        (packages,) = tmp_path.glob("env/lib/*/site-packages")
        (packages / "dependencies.pth").write_text(site.getsitepackages()[0])
    assert run(python, "-c", PROGRAM, cwd=tmp_path).strip() == "[6.]"
