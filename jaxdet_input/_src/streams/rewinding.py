"""What it takes to go back in a stream among Grain's iterators. All of it looks inside them."""

import copy
import re
import sys
import traceback
import warnings
from typing import Any

import grain

# Iterators that keep no copy of their input's state, which a new order would outdate.
_FORGETFUL = re.compile(
    r"_?(Map|MapWithIndex|RandomMap|Filter|Batch|Limit|Mixed|Zip|Repeat|ThreadPrefetch)"
    r"DatasetIterator|_ShuffledIterator"
)


def rewind(iterator: grain.DatasetIterator[Any], state: Any) -> None:
    """Restores an iterator that may have been used."""
    upstream = [iterator]
    for each in upstream:
        upstream += getattr(each, "_parents", ())
        # Grain's interleave would go on saying, in its states, that these inputs have ended.
        if ended := getattr(each, "_exhausted_iterator_state", None):
            ended[:] = [None] * len(ended)
    iterator.set_state(copy.deepcopy(state))


def repeat_step() -> int | None:
    """By how many passes the `set_state` that asks this moves on, or None if it is a restore.

    `RepeatIterDataset` starts an epoch by restoring its first state, which calls for a new order.
    Anyone else who restores that state must get the old one. Grain passes nothing that tells the
    two apart, so this looks for the caller: the nearest `__next__` on the stack.
    """
    between = []
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        owner, _, method = frame.f_code.co_qualname.rpartition(".")
        if method == "__next__":
            break
        if method == "set_state":
            between.append(owner)
    if (owner, method) != ("_RepeatDatasetIterator", "__next__"):
        return None
    if obstacles := [name for name in between if not _FORGETFUL.fullmatch(name)]:
        warnings.warn(
            f"RepeatIterDataset repeats shuffle_buffer's order, because {obstacles[0]} between "
            "them could not restore a new one. Repeat right after the shuffle, or pass "
            "reshuffle_each_iteration=False.",
            stacklevel=1,
        )
    return 0 if obstacles else 1
