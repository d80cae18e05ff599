"""Settings for all tests, doctests included. By default they run on eight CPU devices."""

import copy
import gc
import os
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest

# In the environment, so that the processes that tests start have them too.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
# Nothing may ask a cloud metadata server.
os.environ.update(TPU_SKIP_MDS_QUERY="1", NO_GCE_CHECK="true", GCSFS_NO_TELEMETRY="1")
# Nor may `datasets` ask the Hub.
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(__file__).parent / ".jax_cache")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
# Compiling takes most of the time, so tests run unoptimised code, and lightly optimised code with
# the `optimised` fixture. `XLA_FLAGS= pytest` compiles everything as users get it.
if os.environ["JAX_PLATFORMS"] == "cpu" and "XLA_FLAGS" not in os.environ:
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    os.environ["XLA_FLAGS"] = (
        "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
        " --xla_cpu_parallel_codegen_split_count=1"
    )
    if version("jaxlib").startswith("0.10."):  # XLA has since dropped this flag, and aborts on it.
        os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"

import jax

jax.config.update("jax_num_cpu_devices", 8)
# Users who turn these on must not trip over our code.
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")


def pytest_collection_finish():
    gc.freeze()  # Or each full collection spends a third of a second on the imported modules.


@pytest.fixture
def optimised():
    """For tests that render millions of pixels: slower to compile, several times faster to run."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(autouse=True, scope="session")
def index_cache(tmp_path_factory):
    os.environ["JAXDET_INPUT_CACHE"] = str(tmp_path_factory.mktemp("indexes"))


@pytest.fixture(scope="session")
def demo_folder(tmp_path_factory):
    from jaxdet_input._src.tools.demo import write_demo

    return write_demo(tmp_path_factory.mktemp("demo")).parent


@pytest.fixture
def beside_the_demo(demo_folder, tmp_path, monkeypatch):
    """Works in a folder with the data of `jaxdet-input demo`, as the manual's reader does."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo_folder, "demo")
    Path("configs").symlink_to(Path(__file__).parent / "configs")


@pytest.fixture
def own_ops(monkeypatch):
    """Forgets the names of the ops that a test defines."""
    from jaxdet_input._src.ops import base

    monkeypatch.setattr(base, "_REGISTRY", copy.deepcopy(base._REGISTRY))


@pytest.fixture(autouse=True)
def doctest_setting(request, doctest_namespace):
    """Gives a docstring's examples what the first page of the reference tells readers to set up."""
    if isinstance(request.node, pytest.DoctestItem):
        import numpy as np

        import jaxdet_input as jdi

        request.getfixturevalue("beside_the_demo")
        request.getfixturevalue("own_ops")
        doctest_namespace.update(jax=jax, jdi=jdi, np=np, ops=jdi.ops)
