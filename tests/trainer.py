"""A tiny run of the trainer in `examples/`."""

import jax
import numpy as np
import orbax.checkpoint as ocp
from helpers import ROOT

from jaxdet_input._src.tools.demo import write_demo

EXAMPLES = ROOT / "examples"
STEPS = 9


def tiny_config(folder):
    """The demo, made tiny: an epoch has two and a half batches."""
    path = write_demo(folder, records=20)
    text = path.read_text().replace("192", "32").replace("batch_size: 16", "batch_size: 8")
    path.write_text(text + "  sample_1_of_n_examples: 10\n")
    return path


def train(config, workdir):
    options = ["--workdir", workdir, "--steps", STEPS, "--checkpoint-every", 2]
    return EXAMPLES / "train.py", config, *options


def checkpoint(workdir, step):
    with ocp.CheckpointManager(workdir) as manager:
        shapes = ocp.PyTreeCheckpointer().metadata(workdir / str(step) / "state").item_metadata.tree
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), shapes)
        items = ocp.args.Composite(
            state=ocp.args.PyTreeRestore(restore_args=as_numpy), data=ocp.args.JsonRestore()
        )
        return dict(manager.restore(step, args=items))
