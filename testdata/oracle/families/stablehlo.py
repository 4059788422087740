"""The StableHLO operators that have no control flow, and their predecessors DILATE and REDUCE_WINDOW."""

import numpy as np

from oracle.builder import Graph, Operator, Shape, Tensor, make_options
from oracle.model_generator import ModelGenerator, make_constant, make_tensor_like, register_generator

_INTEGER_VARIANTS = "int8_plain uint8_plain int16_plain uint16 int32 uint32 int64 uint64"
_BODY_OPERATORS = {
    "add": "STABLEHLO_ADD",
    "mul": "STABLEHLO_MULTIPLY",
    "min": "STABLEHLO_MINIMUM",
    "max": "STABLEHLO_MAXIMUM",
    "all": "STABLEHLO_AND",
    "any": "LOGICAL_OR",
}  # by tag, in the order of the schema's ReduceWindowFunction


@register_generator(
    "STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_MINIMUM",
    f"float32 float16 float64 bool {_INTEGER_VARIANTS}",
)
@register_generator("STABLEHLO_AND", f"bool {_INTEGER_VARIANTS}")
def _generate_elementwise(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape())
    gen.add_tested_operator([x, gen.make_input(x.shape)], make_tensor_like(x))


@register_generator("STABLEHLO_SHIFT_LEFT", "int8_plain int16_plain int32")
def _generate_shift_left(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape())
    gen.add_tested_operator([x, gen.make_input(x.shape, (0, 31))], make_tensor_like(x))


def _sample_per_axis(gen: ModelGenerator, rank: int, minimum: int, maximum: int) -> list[int]:
    return [gen.sample_int(minimum, maximum) for _ in range(rank)]


def _compute_dilated_shape(shape: Shape, dilations: list[int]) -> list[int]:
    return [(size - 1) * dilation + 1 for size, dilation in zip(shape, dilations, strict=True)]


def _sample_edge_padding(gen: ModelGenerator, dilated_shape: list[int]) -> list[int]:
    """Returns the padding of one edge of each axis, which crops less than half of the axis if the tag `crop` is set."""
    return [gen.sample_int(-((size - 1) // 2) if gen.has_tag("crop") else 0, 2) for size in dilated_shape]


@register_generator("DILATE", "float32 int8_plain int16_plain int64 float32_dynamic")
def _generate_dilate(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(1, 4))
    dilations = _sample_per_axis(gen, len(x.shape), 1, 3)
    output = make_tensor_like(x, _compute_dilated_shape(x.shape, dilations))
    gen.add_tested_operator([x, gen.make_indices(dilations), gen.make_input(())], output)


@register_generator("STABLEHLO_PAD", "float32 float32_crop int8_plain_crop int16_plain int64_crop bool")
def _generate_pad(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(1, 3))
    dilations = _sample_per_axis(gen, len(x.shape), 1, 3)
    dilated_shape = _compute_dilated_shape(x.shape, dilations)
    low, high = (_sample_edge_padding(gen, dilated_shape) for _ in range(2))
    options = make_options(
        "StablehloPad", edgePaddingLow=low, edgePaddingHigh=high, interiorPadding=[step - 1 for step in dilations]
    )
    output = make_tensor_like(x, list(map(sum, zip(low, dilated_shape, high, strict=True))))
    gen.add_tested_operator([x, gen.make_input(())], output, options)


def _add_body(gen: ModelGenerator) -> int:
    """Adds the subgraph that the variant's last tag names, or one that returns its second input; returns its index."""
    arguments = [Tensor((), gen.type) for _ in range(2)]
    body = Graph(inputs=arguments, outputs=arguments[1:])
    if operator := _BODY_OPERATORS.get(gen.tags[-1]):
        body.outputs = [body.add_operator(operator, arguments, Tensor((), gen.type))]
    gen.subgraphs.append(body)
    return len(gen.subgraphs)


_REDUCE_WINDOW_VARIANTS = (
    "float32_add float32_mul float32_max float32_min float64_add int8_plain_add uint8_plain_max int16_plain_min "
    "int32_mul int64_add bool_all bool_any"
)


@register_generator("REDUCE_WINDOW", _REDUCE_WINDOW_VARIANTS)
@register_generator("STABLEHLO_REDUCE_WINDOW", f"{_REDUCE_WINDOW_VARIANTS} float32_crop_add int32_crop_max")
def _generate_reduce_window(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(1, 4), (0.8, 1.25) if gen.tags == ["float32", "mul"] else None)
    rank = len(x.shape)
    base_dilations, low, high = [1] * rank, [0] * rank, [0] * rank
    if gen.operator != "REDUCE_WINDOW" and (gen.sample_bool(0.8) or gen.has_tag("crop")):
        base_dilations = _sample_per_axis(gen, rank, 1, 2)
        low, high = (_sample_edge_padding(gen, _compute_dilated_shape(x.shape, base_dilations)) for _ in range(2))
    padded_shape = np.add(low, high) + _compute_dilated_shape(x.shape, base_dilations)
    strides, dilations = (np.array(_sample_per_axis(gen, rank, 1, 2), "int64") for _ in range(2))
    window = np.array([gen.sample_int(1, min(limit, 4)) for limit in (padded_shape - 1) // dilations + 1], "int64")
    output = make_tensor_like(x, ((padded_shape - (window - 1) * dilations - 1) // strides + 1).tolist())
    inputs = [x, gen.make_input(())]
    if gen.operator == "REDUCE_WINDOW":
        inputs += [make_constant(values) for values in (window, strides, dilations)]
        options = make_options("ReduceWindow", reduceFunction=list(_BODY_OPERATORS).index(gen.tags[-1]) + 1)
    else:
        options = make_options(
            "StablehloReduceWindow",
            windowDimensions=window,
            windowStrides=strides,
            baseDilations=base_dilations,
            windowDilations=dilations,
            padding=np.ravel([low, high], "F"),
            bodySubgraphIndex=_add_body(gen),
        )
    gen.add_tested_operator(inputs, output, options)


def _sample_axes(gen: ModelGenerator, rank: int, count: int) -> list[int]:
    """Returns `count` distinct axes in random order."""
    return [int(axis) for axis in gen.rng.permutation(rank)[:count]]


class _SliceGeometry:
    """Random slices of an operand: the attributes that STABLEHLO_GATHER and STABLEHLO_SCATTER have in common."""

    def __init__(self, gen: ModelGenerator, operand_shape: Shape) -> None:
        rank = len(operand_shape)
        self.indexed_axes = _sample_axes(gen, rank, gen.sample_int(1, rank))
        self.collapsed_axes = sorted(_sample_axes(gen, rank, gen.sample_int(0, rank)))
        self.sizes = [
            1 if axis in self.collapsed_axes else gen.choose(size, gen.sample_int(1, size))
            for axis, size in enumerate(operand_shape)
        ]
        batch_shape = [gen.sample_size(3, 6) for _ in range(gen.sample_int(0, 2))]
        # The axis is never implicit, since TFLite then reads its size beyond the end of the shape.
        self.vector_axis = gen.sample_int(0, len(batch_shape))
        index_shape = [*batch_shape[: self.vector_axis], len(self.indexed_axes), *batch_shape[self.vector_axis :]]
        starts = gen.rng.integers(-1, min(operand_shape[axis] for axis in self.indexed_axes) + 1, index_shape)
        self.indices = gen.make_indices(starts, allow_dynamic=True)
        window_shape = [size for axis, size in enumerate(self.sizes) if axis not in self.collapsed_axes]
        slices_rank = len(batch_shape) + len(window_shape)
        self.window_axes = sorted(_sample_axes(gen, slices_rank, len(window_shape)))
        self.slices_shape = tuple(
            (window_shape if axis in self.window_axes else batch_shape).pop(0) for axis in range(slices_rank)
        )


@register_generator("STABLEHLO_GATHER", "float32 float32_index64 int8_plain int16_plain int64 bool")
def _generate_gather(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(1, 4))
    geometry = _SliceGeometry(gen, x.shape)
    options = make_options(
        "StablehloGather",
        offsetDims=geometry.window_axes,
        collapsedSliceDims=geometry.collapsed_axes,
        startIndexMap=geometry.indexed_axes,
        indexVectorDim=geometry.vector_axis,
        sliceSizes=geometry.sizes,
    )
    gen.add_tested_operator([x, geometry.indices], make_tensor_like(x, geometry.slices_shape), options)


@register_generator("STABLEHLO_SCATTER", "float32 float32_index64_add float32_mul float32_max float32_min float16_add")
@register_generator("STABLEHLO_SCATTER", "float64_add int8_plain_add uint16_min int32 int32_mul uint64_max bool_add")
def _generate_scatter(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(1, 4))
    geometry = _SliceGeometry(gen, x.shape)
    options = make_options(
        "StablehloScatter",
        updateWindowDims=geometry.window_axes,
        insertedWindowDims=geometry.collapsed_axes,
        scatterDimsToOperandDims=geometry.indexed_axes,
        indexVectorDim=geometry.vector_axis,
        updateComputationSubgraphIndex=_add_body(gen),
    )
    gen.add_tested_operator([x, geometry.indices, gen.make_input(geometry.slices_shape)], make_tensor_like(x), options)


@register_generator("STABLEHLO_RNG_BIT_GENERATOR", "uint32 int64_philox int32_threefry uint64_threefry")
def _generate_rng_bit_generator(gen: ModelGenerator) -> None:
    gen.invocation_count = 2
    state = gen.fill_random(Tensor((2 if gen.has_tag("threefry") else gen.choose(2, 3),), "uint64"))
    options = make_options("StablehloRngBitGenerator", algorithm=gen.has_tag("philox") + 2 * gen.has_tag("threefry"))
    outputs = [make_tensor_like(state), gen.make_tensor(gen.sample_shape())]
    gen.graph.operators.append(Operator(gen.operator, [state], outputs, options))
