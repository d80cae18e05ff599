"""Finds what a device program must and must not contain, in the compiler's text."""

import dataclasses
import math
import re

# In HLO, an opcode stands between the result's shape and the operands.
_INSTRUCTION = re.compile(r"\s*(ROOT )?%?([\w.-]+) = (.*?) ([a-z][a-z-]*)\((.*)")
_COMPUTATION = re.compile(r"(ENTRY )?%?([\w.-]+) .*\{$")
_ARRAY = re.compile(r"(\w+)\[([\d,]*)\](\{[^}]*\})?")
_TARGET = re.compile(r'custom_call_target="([^"]*)"')
_COMMUNICATES = re.compile(
    r"(ragged-)?all-|collective-|reduce-scatter|(send|recv|infeed|outfeed)(-done)?$"
)
_CALLS_OUT = re.compile(r"callback|host|all-?(reduce|gather|to-?all)|collective", re.IGNORECASE)
# These pass on a buffer that another instruction writes.
_WRITES_NOTHING = re.compile(
    r"(parameter|tuple|get-tuple-element|bitcast|opt-barrier|while|conditional|call|.*-start)$"
)
# A TPU moves a row of this many values in one step. A gather of less is by single pixels...
LANES = 128
# ...if an image has this many lookups, which its objects and their keypoints do not reach.
MANY_LOOKUPS = 10_000


@dataclasses.dataclass(frozen=True)
class Instruction:
    """One line of HLO. `rest` holds the operands and the attributes."""

    computation: str
    is_root: bool
    name: str
    result: str
    opcode: str
    rest: str

    def attribute(self, name: str) -> str:
        """Its value without braces or quotes, or nothing."""
        found = re.search(rf'\b{name}=(?:"([^"]*)"|\{{([^}}]*)\}}|%?([\w.-]+))', self.rest)
        return "".join(found.groups("")) if found else ""


@dataclasses.dataclass(frozen=True)
class Finding:
    """An array, and the named scopes of the code that makes it."""

    shape: str
    origin: str
    on_die: bool = False


def communication(hlo: str) -> list[str]:
    """The collectives and host callbacks in compiled HLO. A TPU calls back by `send` and `recv`."""
    opcodes = filter(_COMMUNICATES.match, (each.opcode for each in _instructions(hlo)))
    targets = filter(_CALLS_OUT.search, _TARGET.findall(hlo))
    return sorted({*opcodes, *targets})


def pixel_gathers(hlo: str, rows: int) -> list[Finding]:
    """The gathers of single pixels in compiled HLO for so many images, within fusions too."""
    found = []
    for each in _instructions(hlo):
        if each.opcode == "gather":
            ((kind, sizes, _),) = _ARRAY.findall(each.result)
            at_once = _product(each.attribute("slice_sizes"))
            if at_once < LANES and _product(sizes) >= at_once * rows * MANY_LOOKUPS:
                found.append(Finding(f"{kind}[{sizes}]", each.attribute("op_name")))
    return found


def float_buffers(hlo: str, values: int) -> list[Finding]:
    """The float32 arrays of at least so many values that compiled HLO writes, its results aside.

    A value within a fusion never reaches memory, and does not count.
    """
    instructions = _instructions(hlo)
    fused = {each.attribute("calls") for each in instructions if each.opcode == "fusion"}
    results = _results(instructions)
    return [
        Finding(f"f32[{sizes}]", each.attribute("op_name") or each.opcode, "S(1)" in layout)
        for each in instructions
        if each.computation not in fused and not _WRITES_NOTHING.match(each.opcode)
        for index, (kind, sizes, layout) in enumerate(_ARRAY.findall(each.result))
        if kind == "f32" and _product(sizes) >= values and (each.name, index) not in results
    ]


def missing_parts(stablehlo: str, rows: int) -> list[str]:
    """What lowered StableHLO lacks of the program that a TPU runs on so many rows per chip."""
    parts = {
        "shard_map": r"sdy\.manual_computation",
        "matrix products over all of a chip's rows": (
            rf"dot_general .*batching_dims = \[0\] x \[0\].*-> tensor<{rows}x\d+x\d+x\d+xf32>"
        ),
    }
    return [name for name, pattern in parts.items() if not re.search(pattern, stablehlo)]


def _instructions(hlo: str) -> list[Instruction]:
    computation, found = "", []
    for line in hlo.splitlines():
        if parts := _INSTRUCTION.match(line):
            found.append(Instruction(computation, bool(parts[1]), *parts.groups()[1:]))
        elif header := _COMPUTATION.match(line):
            computation = "ENTRY" if header[1] else header[2]
    return found


def _results(instructions: list[Instruction]) -> set[tuple[str, int]]:
    """Which instructions write the program's results, and as which of their arrays."""
    entry = {each.name: each for each in instructions if each.computation == "ENTRY"}

    def writers(each: Instruction, index: int) -> set[tuple[str, int]]:
        if each.opcode not in ("tuple", "bitcast", "get-tuple-element"):
            return {(each.name, index)}
        operands = re.findall(r"%([\w.-]+)", each.rest.partition(")")[0])
        index = int(each.attribute("index") or 0) if each.opcode == "get-tuple-element" else 0
        return {writer for name in operands for writer in writers(entry[name], index)}

    return {writer for each in entry.values() if each.is_root for writer in writers(each, 0)}


def _product(numbers: str) -> int:
    return math.prod(map(int, re.findall(r"\d+", numbers)))
