import gc
import os
import sys
from pathlib import Path

import jax
import pytest
import sklearn.ensemble  # noqa: F401  Its threads can be limited only once it is loaded.
from threadpoolctl import threadpool_limits

from tests.shapes import ShapeChecker

_STAGES = "batching", "cohort", "layers", "metrics", "model", "models", "task"
sys.meta_path.insert(0, ShapeChecker("shgt_jax", "csrec_jax", *(f"ehr_jax.{s}" for s in _STAGES)))

jax.config.update("jax_numpy_rank_promotion", "raise")
# Test inputs are tiny, so compiling is nearly all of their time.
jax.config.update("jax_disable_most_optimizations", True)
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "true"
# On tiny inputs threads only wait for each other, and tracing sets off many collections.
threadpool_limits(1)
gc.set_threshold(50_000)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keeps each file on one worker, so that the runs in its fixtures are trained once."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture
def strict_dtypes():
    """Makes implicit dtype promotion an error. Optax's Adam relies on it, so it is not global."""
    with jax.numpy_dtype_promotion("strict"):
        yield


@pytest.fixture(scope="session")
def open_data():
    """The folder of open datasets and reference terminologies."""
    folder = os.environ.get("EHR_JAX_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set EHR_JAX_TEST_DATA to the folder of open datasets (docs/development.md)")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps tests, and the commands they start, out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EHR_JAX_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def compile_once(tmp_path_factory):
    """Many tests train the same small model; they need not each compile it."""
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("xla")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
