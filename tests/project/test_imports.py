"""What importing the package costs, and that the names which load later behave as the others."""

import pytest
from helpers import FIXTURES, python

import jaxdet_input as jdi


def test_neither_the_package_nor_a_worker_imports_orbax():
    script = f"""
import sys
import jaxdet_input as jdi
import jaxdet_input._src.host.worker
jdi.open_source({str(FIXTURES / "v1/data.tfrecord")!r}), jdi.recipes.ssd(), jdi.EpochSampler(3)
print(sorted({{"grain", "orbax", "tensorflow"}} & sys.modules.keys()))
"""
    assert python("-c", script).stdout.strip() == "[]"


@pytest.mark.parametrize(
    "start",
    ["import orbax.checkpoint, jaxdet_input", "from jaxdet_input import Pipeline"],
)
def test_orbax_knows_the_handler_without_an_import_of_checkpoint(start):
    script = f"""
{start}
import orbax.checkpoint as ocp
checkpointer = ocp.Checkpointer(ocp.CompositeCheckpointHandler())
print(checkpointer.restore({str(FIXTURES / "v1/orbax")!r}).data["version"])
"""
    assert python("-c", script).stdout.strip() == "1"


def test_every_public_name_is_there():
    names = {}
    exec("from jaxdet_input import *", names)
    assert names.keys() - {"__builtins__"} == {*jdi.__all__} <= {*dir(jdi)}
    assert names["describe"].__name__ == "describe"
    with pytest.raises(AttributeError, match="no attribute 'Pipelin'"):
        jdi.Pipelin  # noqa: B018
