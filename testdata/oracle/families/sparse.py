"""Operators with sparse constant tensors."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from oracle.builder import QuantizationParams, Shape, Tensor, make_options
from oracle.families.unary import add_to_input
from oracle.model_generator import ModelGenerator, make_tensor_like, register_generator


def _build_csr_dimension(gen: ModelGenerator, nonzero_mask: Any) -> Any:
    """Returns the compressed sparse row (CSR) dimension metadata for the boolean matrix `nonzero_mask`."""
    segments = np.append(0, np.cumsum(nonzero_mask.sum(axis=1)))
    indices = np.nonzero(nonzero_mask)[1]
    vector_type = gen.choose(
        "Int32Vector",
        "Uint16Vector",
        "Uint8Vector" if max(nonzero_mask.shape[1], len(indices)) < 256 else "Int32Vector",
    )
    vector_class = getattr(schema, f"{vector_type}T")
    type_code = getattr(schema.SparseIndexVector, vector_type)
    return schema.DimensionMetadataT(
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=type_code,
        arraySegments=vector_class(values=segments.tolist()),
        arrayIndicesType=type_code,
        arrayIndices=vector_class(values=indices.tolist()),
    )


def _make_sparse_constant(
    gen: ModelGenerator, block_counts: Shape, block_sizes: dict[int, int], type_name: str
) -> Tensor:
    """Returns a block-sparse constant with `block_counts` blocks per axis. `block_sizes` is keyed by axis."""
    nonzero_mask = gen.rng.random((int(np.prod(block_counts[:-1])), block_counts[-1])) < 0.4
    nonzero_mask[0, 0] = True
    dimensions = [schema.DimensionMetadataT(denseSize=size) for size in (*block_counts, *block_sizes.values())]
    dimensions[len(block_counts) - 1] = _build_csr_dimension(gen, nonzero_mask)
    return Tensor(
        tuple(count * block_sizes.get(axis, 1) for axis, count in enumerate(block_counts)),
        type_name,
        QuantizationParams([gen.sample_scale(0.03)], [0]) if type_name == "int8" else None,
        data=gen.sample_values((int(nonzero_mask.sum()), *block_sizes.values()), type_name),
        sparsity=schema.SparsityParametersT(list(range(len(dimensions))), list(block_sizes), dimensions),
    )


@register_generator("DENSIFY", "float32 float16 int8 float32_blocks float16_blocks int8_blocks")
def _generate_densify(gen: ModelGenerator) -> None:
    block_counts = gen.sample_shape(2, 4)
    last_axis = len(block_counts) - 1
    block_sizes = gen.choose({last_axis: 4}, {0: 2, last_axis: gen.sample_int(2, 4)}) if gen.has_tag("blocks") else {}
    sparse = _make_sparse_constant(gen, block_counts, block_sizes, gen.type)
    dense = gen.add_tested_operator([sparse], make_tensor_like(sparse))
    if gen.type != "float32":
        dense = gen.graph.add_operator("DEQUANTIZE", [dense], Tensor(dense.shape, "float32"))
    add_to_input(gen, dense)


@register_generator("FULLY_CONNECTED", "float32_sparse float32_sparse_blocks")
def _generate_sparse_fully_connected(gen: ModelGenerator) -> None:
    weights = _make_sparse_constant(
        gen, (gen.sample_channel_count(6), gen.sample_size(5, 40)), {1: 4} if gen.has_tag("blocks") else {}, gen.type
    )
    channel_count, depth = weights.shape
    row_count = gen.sample_size(2, 5)
    inputs = [
        gen.make_input((row_count, depth)),
        weights,
        gen.fill_random(gen.make_tensor([channel_count]), is_constant=True),
    ]
    gen.add_tested_operator(
        inputs,
        gen.make_tensor((row_count, channel_count)),
        make_options("FullyConnected", fusedActivationFunction=gen.sample_activation()),
    )
