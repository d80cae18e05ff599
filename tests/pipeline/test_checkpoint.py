"""Orbax on one host. `test_pod.py` changes the number of processes."""

import json

import numpy as np
import orbax.checkpoint as ocp
import pytest
from helpers import FIXTURES, small_pipeline, take

import jaxdet_input as jdi
from jaxdet_input.checkpoint import IteratorRestore, IteratorSave


def after(steps, **arguments):
    batches = small_pipeline(**arguments).host_batches()
    take(batches, steps)
    return batches


@pytest.mark.parametrize("in_background", [False, True])
def test_the_manager_saves_the_state_of_the_moment_beside_the_model(in_background, tmp_path):
    options = ocp.CheckpointManagerOptions(enable_async_checkpointing=in_background)
    with after(2) as batches, ocp.CheckpointManager(tmp_path, options=options) as manager:
        model = ocp.args.StandardSave({"weights": np.arange(3)})
        manager.save(2, args=ocp.args.Composite(model=model, data=IteratorSave(batches)))
        next(batches)
    with after(0) as batches, ocp.CheckpointManager(tmp_path) as manager:
        arguments = {"model": ocp.args.StandardRestore(), "data": IteratorRestore(batches)}
        restored = manager.restore(2, args=ocp.args.Composite(**arguments))
        assert restored.data is batches
        assert restored.model["weights"].tolist() == [0, 1, 2]
        assert batches.get_state()["position"] == 16
    with ocp.CheckpointManager(tmp_path) as manager:  # As a tool that knows no pipeline would.
        assert manager.restore(2).data["position"] == 16


def test_each_interface_reads_what_the_other_wrote(tmp_path):
    with after(1) as batches:
        ocp.v1.save_checkpointables(tmp_path / "new", {"data": batches})
        next(batches)
        with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as old:
            old.save(tmp_path / "old", ocp.args.Composite(data=IteratorSave(batches)))
            old.restore(tmp_path / "new", ocp.args.Composite(data=IteratorRestore(batches)))
        assert batches.get_state()["position"] == 8
        ocp.v1.load_checkpointables(tmp_path / "old", {"data": batches})
        assert batches.get_state()["position"] == 16


def test_a_foreign_checkpoint_is_refused(tmp_path):
    with after(1) as batches, ocp.CheckpointManager(tmp_path) as manager:
        manager.save(1, args=ocp.args.Composite(data=IteratorSave(batches)))
        manager.wait_until_finished()
        with pytest.raises(jdi.StateError, match="seed was 0 and is now 1"):
            manager.restore(1, args=ocp.args.Composite(data=IteratorRestore(after(0, seed=1))))


def test_the_version_1_fixture_restores():
    batches = jdi.Pipeline.from_config(FIXTURES / "v1/config.yaml").host_batches()
    with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
        checkpointer.restore(
            FIXTURES / "v1/orbax", ocp.args.Composite(data=IteratorRestore(batches))
        )
    saved = json.loads((FIXTURES / "v1/states.json").read_text())["data.tfrecord"]
    assert next(batches).record_index.tolist() == saved["record_index"]
