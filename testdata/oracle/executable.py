"""Runs a model in a runtime that has no Python package, through an executable that the user has built.

The executable is started as `EXECUTABLE MODEL SAMPLE_COUNT`. For each sample it reads the raw bytes of every input
tensor from stdin, invokes the model, and writes every output tensor to stdout: the rank, the dimensions and the byte
count as little-endian int32 values, then the raw bytes. A nonzero exit status means that the runtime rejects the model.
An invocation that returns kTfLiteAbort counts as a success.
"""

import io
import os
import subprocess
import tempfile

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from oracle.builder import Array

_TIMEOUT_SECONDS = 600
_TYPE_NAMES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}


def _read_integers(stream: io.BytesIO, count: int) -> list[int]:
    return [int(value) for value in np.frombuffer(stream.read(4 * count), "<i4", count)]


def _read_tensor(stream: io.BytesIO, type_name: str) -> Array:
    (rank,) = _read_integers(stream, 1)
    *shape, byte_count = _read_integers(stream, rank + 1)
    return np.frombuffer(stream.read(byte_count), type_name).reshape(shape)


def run_executable(variable: str, model: bytes, inputs: list[Array]) -> list[Array] | str:
    """Returns the outputs of the executable that the environment `variable` names, or an error message."""
    if variable not in os.environ:
        raise SystemExit(f"set {variable} to the executable that runs the models (see testdata/README.md)")
    sample_count = len(inputs[0]) if inputs else 1
    with tempfile.NamedTemporaryFile(suffix=".tflite") as model_file:
        model_file.write(model)
        model_file.flush()
        process = subprocess.run(
            [os.environ[variable], model_file.name, str(sample_count)],
            input=b"".join(values[i].tobytes() for i in range(sample_count) for values in inputs),
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    if process.returncode:
        return f"status {process.returncode}: {' '.join(process.stderr.decode(errors='replace').split())}"
    graph = schema.Model.GetRootAs(model).Subgraphs(0)
    type_names = [_TYPE_NAMES[graph.Tensors(graph.Outputs(i)).Type()] for i in range(graph.OutputsLength())]
    stream = io.BytesIO(process.stdout)
    try:
        samples = [[_read_tensor(stream, type_name) for type_name in type_names] for _ in range(sample_count)]
    except (TypeError, ValueError) as error:
        return f"unreadable output: {error}"
    return [np.stack(values) for values in zip(*samples, strict=True)]
