"""Finds what a device program must and must not contain, in the compiler's text."""

import re

# In HLO, an opcode stands between the result's shape and the operands.
_OPCODE = re.compile(r"^\s*(?:ROOT )?%?[\w.-]+ = .*? ([a-z][a-z-]*)\(", re.MULTILINE)
_TARGET = re.compile(r'custom_call_target="([^"]*)"')
_COMMUNICATES = re.compile(
    r"(ragged-)?all-|collective-|reduce-scatter|(send|recv|infeed|outfeed)(-done)?$"
)
_CALLS_OUT = re.compile(r"callback|host|all-?(reduce|gather|to-?all)|collective", re.IGNORECASE)


def communication(hlo: str) -> list[str]:
    """The collectives and host callbacks in compiled HLO. A TPU calls back by `send` and `recv`."""
    opcodes = filter(_COMMUNICATES.match, _OPCODE.findall(hlo))
    targets = filter(_CALLS_OUT.search, _TARGET.findall(hlo))
    return sorted({*opcodes, *targets})


def missing_parts(stablehlo: str, rows: int) -> list[str]:
    """What lowered StableHLO lacks of the program that a TPU runs on so many rows per chip."""
    parts = {
        "shard_map": r"sdy\.manual_computation",
        "matrix products over all of a chip's rows": (
            rf"dot_general .*batching_dims = \[0\] x \[0\].*-> tensor<{rows}x\d+x\d+x\d+xf32>"
        ),
    }
    return [name for name, pattern in parts.items() if not re.search(pattern, stablehlo)]
