"""Settings for all tests, doctests included. By default they run on eight CPU devices."""

import os
from pathlib import Path

import pytest

# In the environment, so that the processes that tests start have them too.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
# Nothing may ask a cloud metadata server.
os.environ.update(TPU_SKIP_MDS_QUERY="1", NO_GCE_CHECK="true", GCSFS_NO_TELEMETRY="1")
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(__file__).parent / ".jax_cache")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"

import jax

# Compiling takes most of the time, and unoptimised code compiles several times faster.
# `XLA_FLAGS= pytest` compiles everything as users get it.
QUICK_FLAGS = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
if jax.__version_info__ < (0, 11):  # XLA has since dropped this flag, and aborts on it.
    QUICK_FLAGS += " --xla_cpu_use_fusion_emitters=false"
if os.environ["JAX_PLATFORMS"] == "cpu":
    os.environ.setdefault("XLA_FLAGS", QUICK_FLAGS)

jax.config.update("jax_num_cpu_devices", 8)
# Users who turn these on must not trip over our code.
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")


@pytest.fixture(autouse=True, scope="session")
def index_cache(tmp_path_factory):
    os.environ["JAXDET_INPUT_CACHE"] = str(tmp_path_factory.mktemp("indexes"))
