"""Finds the builtin operators that the pinned LiteRT registers."""

from pathlib import Path

import flatbuffers
from ai_edge_litert import schema_py_generated as schema

from oracle.builder import Graph, Operator, serialize
from oracle.runtimes import Runtimes

_MAX_VERSION = 3  # No operator's first registered version is higher.
_NOT_REGISTERED = "Didn't find op for builtin opcode"


def _is_registered(runtimes: Runtimes, name: str, version: int) -> bool:
    model = schema.ModelT.InitFromPackedBuf(serialize(Graph([Operator(name, [], [])])))
    model.operatorCodes[0].version = version
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    # The operator has no operands, so a registered kernel fails too, with another message.
    return _NOT_REGISTERED not in runtimes.run("litert/default", bytes(builder.Output()), [])


def write_builtin_list(runtimes: Runtimes, path: Path) -> None:
    """Writes the name of each builtin of the wheel's schema that its default interpreter has a kernel for."""
    names = [
        name
        for name in sorted(vars(schema.BuiltinOperator))
        if name.isupper()
        and name != "CUSTOM"
        and any(_is_registered(runtimes, name, version) for version in range(1, _MAX_VERSION + 1))
    ]
    path.write_text("".join(f"{name}\n" for name in names))
