"""Opens Orbax's checkpoint manager, and resumes from the last checkpoint that is whole.

A save that was cut short is removed, with a warning. If the latest checkpoint has a missing or
corrupt file and an earlier one is whole, the latest is deleted, with a warning. If none is whole,
or a read fails for another reason, nothing is deleted. A run that was copied from a disk into a
bucket resumes there. A workdir is refused if it cannot be written to, or holds another folder that
Orbax would take for a step, such as `2017/` on a disk.
"""

import json
import logging
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp
from etils import epath
from jax.experimental import multihost_utils

import jaxdet_input as jdi

LOG = logging.getLogger(__name__)

_BEGUN = "_CHECKPOINT_METADATA"  # Orbax writes this file first.
_ENDED = "commit_timestamp_nsecs"  # It adds this entry there once all else is written.
_COMMITTED = "commit_success.txt"
_CONTENT = {_BEGUN, _COMMITTED, "data", "state"}
# How TensorStore's errors begin if a file is missing, corrupt or too short.
_DAMAGED = ("NOT_FOUND", "DATA_LOSS", "FAILED_PRECONDITION", "OUT_OF_RANGE")


def open_manager(workdir: str, every: int) -> ocp.CheckpointManager:
    """Returns a manager that saves every so many steps, and on the notice of a preemption."""
    folder = epath.Path(workdir if "://" in workdir else Path(workdir).resolve())
    _check_usable(folder)
    multihost_utils.sync_global_devices("checked the workdir")
    if jax.process_index() == 0:
        _settle_uncommitted(folder)
    multihost_utils.sync_global_devices("removed unfinished checkpoints")
    policies = ocp.checkpoint_managers
    when = [policies.FixedIntervalPolicy(every), policies.PreemptionCheckpointingPolicy()]
    options = ocp.CheckpointManagerOptions(
        max_to_keep=2, save_decision_policy=policies.AnySavePolicy(when)
    )
    return ocp.CheckpointManager(folder, options=options)


def restore_latest(manager: ocp.CheckpointManager, args: Any) -> tuple[int, Any]:
    """Returns the last step that can be restored and its items, or `(0, None)` in a new run.

    Later steps are then deleted, since Orbax would not save before them. If no step can be
    restored, the fault may be in the model or the pipeline, so all stay, and the error is raised.
    So is an error that tells nothing of the files, such as a refused request.
    """
    errors: dict[int, Exception] = {}
    for step in sorted(manager.all_steps(), reverse=True):
        try:
            items = manager.restore(step, args=args)
        except Exception as error:
            if not _is_damage(_cause(error)):
                raise
            errors[step] = error
            continue
        multihost_utils.assert_equal(step, "The processes could not all read a checkpoint.")
        for broken, failure in errors.items():
            cause = _cause(failure)
            LOG.warning("Checkpoint %d is not whole, so going back to %d: %s", broken, step, cause)
            manager.delete(broken)
        return step, items
    if errors:
        raise errors[max(errors)]
    return 0, None


def _cause(error: BaseException) -> BaseException:
    """Returns the error that Orbax has wrapped in a plain `Exception`."""
    return _cause(error.__cause__) if type(error) is Exception and error.__cause__ else error


def _is_damage(error: BaseException) -> bool:
    kinds = FileNotFoundError, KeyError, json.JSONDecodeError
    return isinstance(error, kinds) or str(error).startswith(_DAMAGED)


def _check_usable(folder: epath.Path) -> None:
    """Raises now if the first save would fail, or if Orbax would delete a folder of the user's."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (probe := folder / f".probe-{jax.process_index()}").write_text("")
        probe.unlink()
    except Exception as error:  # Each file system has errors of its own.
        raise jdi.ConfigError(f"Cannot write to the workdir {folder}: {error}") from None
    for path in folder.iterdir():
        if path.name.isdecimal() and path.is_dir() and ocp.path.step.is_path_finalized(path):
            names = {
                each.name.partition(ocp.path.step.TMP_DIR_SUFFIX)[0] for each in path.iterdir()
            }
            if _BEGUN not in names and names - _CONTENT:
                raise jdi.ConfigError(
                    f"{path} is no checkpoint, but Orbax would take it for one, and delete it in "
                    "time. Move it, or choose another workdir."
                )


def _settle_uncommitted(folder: epath.Path) -> None:
    """Commits the saves that lack only their commit files, and removes those that were cut short.

    Orbax's `cleanup_tmp_directories` would not do. In a bucket, it takes any folder without a
    commit file for such a save, even one of data. On a mounted bucket, which renames a folder file
    by file, it keeps the half that has the final name.
    """
    for path in list(folder.iterdir()):
        step, is_temporary, _ = path.name.partition(ocp.path.step.TMP_DIR_SUFFIX)
        is_begun = step.isdecimal() and (is_temporary or (path / _BEGUN).exists())
        if not is_begun or ocp.path.step.is_path_finalized(path):
            continue
        if not is_temporary and json.loads((path / _BEGUN).read_text()).get(_ENDED):
            # It is whole, but was copied from a disk, where older Orbax writes no commit files.
            for part in (*(each for each in path.iterdir() if each.is_dir()), path):
                (part / _COMMITTED).write_text("")
        else:
            LOG.warning("Checkpoint %s is not whole, since its save was cut short.", step)
            for part in (folder / step, path):
                part.rmtree(missing_ok=True)
