"""Turns every model file in a directory tree into a case with random inputs."""

import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from oracle.builder import Array, get_type_name
from oracle.case import Case
from oracle.model_generator import get_type_range
from oracle.report import Report
from oracle.runtimes import Runtimes

_MODEL_SUFFIXES = (".tflite", ".bin")
_SAMPLE_COUNT = 2
_WORDS = [b"the quick brown fox", b"tensor", b"a b c"]
# Wide integers are usually indices, sizes or divisors. Their inclusive bounds are tried in order until a runtime runs.
_INDEX_BOUNDS = ((0, 1), (1, 1), (0, 0))


def _generate_input(rng: np.random.Generator, tensor: Any, index_bounds: tuple[int, int]) -> Array:
    shape = (_SAMPLE_COUNT, *(tensor.Shape(axis) for axis in range(tensor.ShapeLength())))
    type_name = get_type_name(tensor.Type())
    if type_name == "string":
        return np.asarray(rng.choice(_WORDS, shape))
    dtype = np.dtype(type_name)
    if dtype.kind in "fc":
        return rng.uniform(-1, 1, shape).astype(dtype)
    bounds = get_type_range(type_name) if dtype.kind != "b" and dtype.itemsize <= 2 else index_bounds
    return np.asarray(rng.integers(*bounds, shape, endpoint=True), dtype)


def _record_model(runtimes: Runtimes, report: Report, name: str, model: bytes) -> Case | None:
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    graph = schema.Model.GetRootAs(model).Subgraphs(0)
    tensors = [graph.Tensors(graph.Inputs(position)) for position in range(graph.InputsLength())]
    for index_bounds in _INDEX_BOUNDS:
        inputs = [_generate_input(rng, tensor, index_bounds) for tensor in tensors]
        results = runtimes.run_profiles(model, inputs)
        if results.outputs:
            break
    report.add_results(name, results, next(iter(results.outputs), runtimes.profiles[0]))
    return Case(name, model, inputs, results.outputs) if results.outputs else None


def sweep_models(runtimes: Runtimes, report: Report, root: Path, output_directory: Path) -> None:
    """Writes a case for each model under `root` that one of the `runtimes` runs, named after the model's path."""
    for path in sorted(path for path in root.rglob("*") if path.suffix in _MODEL_SUFFIXES and path.is_file()):
        name = "-".join(path.relative_to(root).parts)
        model = path.read_bytes()
        if not schema.Model.ModelBufferHasIdentifier(model, 0):
            print(f"{name}: not a TFLite model")
            continue
        try:
            case = _record_model(runtimes, report, name, model)
        except (AttributeError, IndexError, TypeError, ValueError, StopIteration, struct.error) as error:
            print(f"{name}: the model is damaged, or NumPy lacks the type of an input: {error!r}")
            continue
        if case:
            case.write(output_directory)
