"""Variants of a float model with subnormal or NaN values, on which some CPUs are slow."""

from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from benchmarks.benchmark_model import BenchmarkModel

VARIANT_NAMES = "subnormal_weights", "subnormal_input", "nan_input"
_SUBNORMAL = 1e-40


def make_variants(model: BenchmarkModel, work_directory: Path) -> dict[str, BenchmarkModel]:
    """Returns the variants that `model` has float32 tensors for, keyed by an element of VARIANT_NAMES."""
    variants = {}
    weights_path = work_directory / "subnormal_weights.tflite"
    if _write_subnormal_weights(model.path, weights_path):
        variants["subnormal_weights"] = BenchmarkModel(model.name, weights_path)
        variants["subnormal_weights"].inputs = model.inputs
    if any(values.dtype == np.float32 for values in model.inputs):
        for name, fill_value in ("subnormal_input", _SUBNORMAL), ("nan_input", np.nan):
            variants[name] = BenchmarkModel(model.name, model.path)
            variants[name].inputs = [
                np.full_like(values, fill_value) if values.dtype == np.float32 else values for values in model.inputs
            ]
    return variants


def _write_subnormal_weights(source: Path, destination: Path) -> bool:
    """Copies a model with its float32 constants of two or more axes made subnormal, and returns whether it has any."""
    contents = bytearray(source.read_bytes())
    model = schema.ModelT.InitFromPackedBuf(contents, 0)  # its buffers are views of contents
    buffers = [
        model.buffers[tensor.buffer].data
        for graph in model.subgraphs
        for tensor in graph.tensors
        if tensor.type == schema.TensorType.FLOAT32 and tensor.shape is not None and len(tensor.shape) > 1
    ]
    weights = [buffer.view(np.float32) for buffer in buffers if buffer is not None and buffer.size]
    for values in weights:
        values[:] = np.copysign(_SUBNORMAL, values)
    destination.write_bytes(contents)
    return bool(weights)
