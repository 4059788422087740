"""A model to benchmark, and the properties that are derived from its file."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from oracle.builder import PACKED_BITS, Array, get_operator_names, get_type_name
from oracle.case import read_arrays

_WEIGHTED_OPERATORS = re.compile("CONV|FULLY_CONNECTED|MATMUL|LSTM|RNN|SVDF")


@dataclass
class BenchmarkModel:
    """A model file. Its input is the first sample of the enclosing case, or else seeded random data."""

    name: str
    path: Path

    @cached_property
    def _model(self) -> Any:
        return schema.ModelT.InitFromPackedBuf(self.path.read_bytes(), 0)

    @cached_property
    def inputs(self) -> list[Array]:
        """One array for each input tensor."""
        if self.path.name == "model.tflite" and (case_inputs := read_arrays(self.path.parent, "input")):
            return [np.array(samples[0]) for samples in case_inputs]
        rng = np.random.default_rng(0)
        graph = self._model.subgraphs[0]
        return [_generate_random_input(rng, graph.tensors[index]) for index in graph.inputs]

    @cached_property
    def is_integer(self) -> bool:
        """Whether most output elements of the operators with weights (or of all, if none has any) are integers."""
        graph = self._model.subgraphs[0]
        names = get_operator_names(self._model)
        weighted = [operator for operator in graph.operators if _WEIGHTED_OPERATORS.search(names[operator.opcodeIndex])]
        outputs = [graph.tensors[operator.outputs[0]] for operator in weighted or graph.operators]
        return (
            sum(_count_elements(tensor) * (1 if "int" in get_type_name(tensor.type) else -1) for tensor in outputs) > 0
        )

    @cached_property
    def has_int16_activations(self) -> bool:
        """Whether any operator writes int16, for which XNNPACK has no fast kernels."""
        graph = self._model.subgraphs[0]
        outputs = (graph.tensors[index] for operator in graph.operators for index in _to_int_list(operator.outputs))
        return any(get_type_name(tensor.type) == "int16" for tensor in outputs)

    @cached_property
    def has_attention(self) -> bool:
        """Whether the model multiplies activations and takes a softmax, as a transformer does."""
        return {"BATCH_MATMUL", "SOFTMAX"} <= set(get_operator_names(self._model))

    def find_error(self) -> str | None:
        """Returns an error message if the file cannot be benchmarked, or else None."""
        try:
            _ = self.inputs, self.is_integer, self.compute_peak_live_bytes()
        # The generated FlatBuffers reader does not validate, so a malformed file can raise any exception.
        except Exception as error:
            return f"model is malformed or has no operators ({error})"
        return None

    def update_shapes(self, shapes: list[list[int]]) -> bool:
        """Replaces the declared shapes with the run-time `shapes`, and returns whether any tensor grew."""
        any_tensor_grew = False
        for tensor, shape in zip(self._model.subgraphs[0].tensors, shapes, strict=False):
            any_tensor_grew |= math.prod(shape) > _count_elements(tensor)
            tensor.shape = shape
        return any_tensor_grew

    def compute_peak_live_bytes(self) -> int:
        """Returns the peak total size of the main subgraph's live tensors, with operators in file order.

        Variables, constants and tensors computed only from constants are excluded.
        """
        graph = self._model.subgraphs[0]
        lifetimes = {index: [0, 0] for index in graph.inputs}
        for operator_index, operator in enumerate(graph.operators):
            live_inputs = [index for index in _to_int_list(operator.inputs) if index in lifetimes]
            for index in live_inputs:
                lifetimes[index][1] = operator_index
            if live_inputs or not _to_int_list(operator.inputs):
                lifetimes |= {index: [operator_index, operator_index] for index in _to_int_list(operator.outputs)}
        size_deltas = [0] * (len(graph.operators) + 2)
        for index, (first_use, last_use) in lifetimes.items():
            size_deltas[first_use] += _compute_byte_size(graph.tensors[index])
            size_deltas[-1 if index in graph.outputs else last_use + 1] -= _compute_byte_size(graph.tensors[index])
        return max(accumulate(size_deltas))


def _to_int_list(vector: Any) -> list[int]:
    return [] if vector is None else [int(item) for item in vector]


def _count_elements(tensor: Any) -> int:
    return math.prod(_to_int_list(tensor.shape))


def _compute_byte_size(tensor: Any) -> int:
    name = get_type_name(tensor.type)
    if name in ("resource", "variant", "string"):
        return 0
    bits = PACKED_BITS.get(name) or 8 * np.dtype(name.replace("bfloat", "float")).itemsize
    return -(-_count_elements(tensor) * bits // 8)


def _generate_random_input(rng: np.random.Generator, tensor: Any) -> Array:
    shape = _to_int_list(tensor.shape)
    name = get_type_name(tensor.type)
    # For a type that NumPy lacks, use uint8 and let each runtime report the mismatch.
    dtype = np.dtype(name if name in np.sctypeDict else np.uint8)
    if dtype.kind in "fc":
        return np.asarray(rng.uniform(-1, 1, shape), dtype)
    if dtype.kind == "b" or dtype.itemsize > 2:  # likely a mask or indices
        return np.asarray(rng.integers(0, 2, shape), dtype)
    return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True), dtype)


def find_models(paths: Sequence[Path]) -> Iterator[BenchmarkModel]:
    """Yields the .tflite files at or under `paths`. The model of a case is named after the case directory."""
    for path in paths:
        files = [path] if path.is_file() else sorted(path.rglob("*.tflite"))
        if not files:
            raise SystemExit(f"{path}: no .tflite file found")
        for file in files:
            yield BenchmarkModel(file.resolve().parent.name if file.name == "model.tflite" else file.stem, file)
