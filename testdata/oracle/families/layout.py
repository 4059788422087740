"""Data movement operators: reshaping, transposing, concatenating, splitting, padding and resizing."""

import math

import numpy as np

from oracle.builder import Operator, Shape, Tensor, make_options
from oracle.model_generator import ModelGenerator, get_magnitude, make_constant, make_tensor_like, register_generator

NUMERIC_VARIANTS = "float32 int8 uint8 int16 int32 int64"


def _replace_dimension(shape: Shape, axis: int, size: int) -> Shape:
    return tuple(size if index == axis % len(shape) else dimension for index, dimension in enumerate(shape))


def _insert_dimension(shape: Shape, axis: int, size: int) -> Shape:
    axis %= len(shape) + 1
    return (*shape[:axis], size, *shape[axis:])


@register_generator("RESHAPE", f"{NUMERIC_VARIANTS} bool float16 int8_option float32_dynamic float32_empty")
def _generate_reshape(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape())
    sizes = [int(size) for size in gen.rng.permutation(x.shape)]
    merged_axis_count = gen.sample_int(0, len(sizes))
    shape = [math.prod(sizes[:merged_axis_count]), *sizes[merged_axis_count:]] if sizes else gen.choose([], [1, 1])
    requested_shape = (
        list(_replace_dimension(tuple(shape), gen.sample_axis(len(shape)), -1))
        if shape and all(shape) and gen.sample_bool()
        else shape
    )
    if gen.has_tag("option"):
        gen.add_tested_operator([x], make_tensor_like(x, shape), make_options("Reshape", newShape=requested_shape))
    else:
        gen.add_tested_operator([x, gen.make_indices(requested_shape)], make_tensor_like(x, shape))


@register_generator("SQUEEZE", f"{NUMERIC_VARIANTS} bool")
def _generate_squeeze(gen: ModelGenerator) -> None:
    shape = gen.sample_shape(0, 4)
    for _ in range(gen.sample_int(1, 2)):
        shape = _insert_dimension(shape, gen.sample_axis(len(shape) + 1), 1)
    unit_axes = [axis for axis, size in enumerate(shape) if size == 1]
    squeezed_axes = [axis for axis in unit_axes if gen.sample_bool()]
    x = gen.make_input(shape)
    output = make_tensor_like(x, [size for axis, size in enumerate(shape) if axis not in (squeezed_axes or unit_axes)])
    gen.add_tested_operator(
        [x], output, make_options("Squeeze", squeezeDims=[axis - gen.choose(0, len(shape)) for axis in squeezed_axes])
    )


@register_generator("EXPAND_DIMS", f"{NUMERIC_VARIANTS} bool float32_index64 float32_dynamic")
def _generate_expand_dims(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(0, 5))
    axis = gen.sample_axis(len(x.shape) + 1)
    gen.add_tested_operator(
        [x, gen.make_indices(gen.choose(axis, [axis]))], make_tensor_like(x, _insert_dimension(x.shape, axis, 1))
    )


def add_transpose(gen: ModelGenerator, x: Tensor) -> Tensor:
    """Appends a TRANSPOSE by a random permutation."""
    permutation = gen.rng.permutation(len(x.shape))
    return gen.graph.add_operator(
        "TRANSPOSE", [x, gen.make_indices(permutation)], make_tensor_like(x, [x.shape[axis] for axis in permutation])
    )


@register_generator("TRANSPOSE", f"{NUMERIC_VARIANTS} bool float16 float32_dynamic")
def _generate_transpose(gen: ModelGenerator) -> None:
    add_transpose(gen, gen.make_input(gen.sample_shape(2)))


def add_pad(gen: ModelGenerator, operator: str, x: Tensor, paddings: list[list[int]]) -> Tensor:
    """Appends a PAD, PADV2 or MIRROR_PAD."""
    inputs = [x, gen.make_indices(paddings)]
    options = None
    if operator == "PADV2":
        inputs.append(gen.fill_random(make_tensor_like(x, gen.choose((), (1,))), is_constant=gen.sample_bool(0.7)))
    if operator == "MIRROR_PAD":
        options = make_options("MirrorPad", mode=int(gen.has_tag("symmetric")))
    shape = [size + sum(padding) for size, padding in zip(x.shape, paddings, strict=True)]
    return gen.graph.add_operator(operator, inputs, make_tensor_like(x, shape), options)


@register_generator("PAD PADV2 MIRROR_PAD", f"{NUMERIC_VARIANTS} int8_index64 float32_dynamic")
@register_generator("PAD PADV2", "bool float16")
@register_generator("MIRROR_PAD", "float32_symmetric int8_symmetric")
def _generate_pad(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(1, 5))
    max_paddings = [size - (not gen.has_tag("symmetric")) if gen.operator == "MIRROR_PAD" else 3 for size in x.shape]
    padded_axes = {gen.sample_int(0, len(max_paddings) - 1) for _ in range(4 if gen.large else 2)}
    paddings = [
        [gen.sample_int(0, min(limit, 3)) * (axis in padded_axes) for _ in range(2)]
        for axis, limit in enumerate(max_paddings)
    ]
    add_pad(gen, gen.operator, x, paddings)


@register_generator("CONCATENATION", f"{NUMERIC_VARIANTS} bool uint32 float16 uint8_rescale float32_empty")
def _generate_concatenation(gen: ModelGenerator) -> None:
    first_input = gen.make_input(gen.sample_shape(1))
    axis = first_input.shape.index(0) if gen.has_tag("empty") else gen.sample_axis(len(first_input.shape))
    inputs = [first_input]
    for _ in range(gen.choose(0, 1, 1, 1, 2, 3)):
        next_input = make_tensor_like(first_input, _replace_dimension(first_input.shape, axis, gen.sample_size(3, 9)))
        if gen.has_tag("rescale"):
            next_input.quantization = gen.sample_quantization(get_magnitude(first_input))
        inputs.append(gen.fill_random(next_input, is_constant=gen.sample_bool(0.2)))
    output = make_tensor_like(
        first_input, _replace_dimension(first_input.shape, axis, sum(tensor.shape[axis] for tensor in inputs))
    )
    gen.add_tested_operator(inputs, output, make_options("Concatenation", axis=axis))


@register_generator("PACK", f"{NUMERIC_VARIANTS} uint32 int8_micro int16_micro")
def _generate_pack(gen: ModelGenerator) -> None:
    first_input = gen.make_input(gen.sample_shape(0, 4))
    inputs = [first_input] + [
        gen.fill_random(make_tensor_like(first_input), is_constant=gen.sample_bool(0.2))
        for _ in range(gen.sample_int(0, 2))
    ]
    axis = gen.sample_axis(len(first_input.shape) + 1)
    output = make_tensor_like(first_input, _insert_dimension(first_input.shape, axis, len(inputs)))
    if gen.has_tag("micro"):
        for tensor in inputs:
            tensor.quantization = gen.sample_quantization()
    gen.add_tested_operator(inputs, output, make_options("Pack", valuesCount=len(inputs), axis=axis))


@register_generator("UNPACK", "float32 int8 uint8 int16 int32 bool float16")
def _generate_unpack(gen: ModelGenerator) -> None:
    shape = gen.sample_shape(0, 4)
    output_count = gen.sample_size(2, 5)
    axis = gen.sample_axis(len(shape) + 1)
    x = gen.make_input(_insert_dimension(shape, axis, output_count))
    outputs = [make_tensor_like(x, shape) for _ in range(output_count)]
    gen.graph.operators.append(Operator("UNPACK", [x], outputs, make_options("Unpack", num=output_count, axis=axis)))


@register_generator("SPLIT SPLIT_V", f"{NUMERIC_VARIANTS} float32_dynamic")
@register_generator("SPLIT_V", "int8_index64")
def _generate_split(gen: ModelGenerator) -> None:
    shape = gen.sample_shape(1, 4)
    output_count = gen.sample_size(2, 4, minimum=2)
    axis = gen.sample_axis(len(shape))
    sizes = [shape[axis] if gen.operator == "SPLIT" else gen.sample_size(3, 9) for _ in range(output_count)]
    x = gen.make_input(_replace_dimension(shape, axis, sum(sizes)))
    if gen.operator == "SPLIT":
        inputs = [gen.make_indices(axis), x]
        options = make_options("Split", numSplits=output_count)
    else:
        size_splits = gen.choose(tuple(sizes), _replace_dimension(tuple(sizes), gen.sample_axis(output_count), -1))
        inputs = [x, gen.make_indices(size_splits), make_constant(axis, "int32")]
        options = make_options("SplitV", numSplits=output_count)
    outputs = [make_tensor_like(x, _replace_dimension(shape, axis, size)) for size in sizes]
    gen.graph.operators.append(Operator(gen.operator, inputs, outputs, options))


@register_generator("TILE", f"{NUMERIC_VARIANTS} bool int8_index64 float32_dynamic")
def _generate_tile(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(1, 4))
    repeats = [gen.choose(1, 1, 2, gen.sample_size(2, 3)) for _ in x.shape]
    gen.add_tested_operator(
        [x, gen.make_indices(repeats)],
        make_tensor_like(x, [size * count for size, count in zip(x.shape, repeats, strict=True)]),
    )


@register_generator("BROADCAST_TO", f"{NUMERIC_VARIANTS} bool int8_index64 float32_dynamic")
def _generate_broadcast_to(gen: ModelGenerator) -> None:
    shape = gen.sample_shape(1)
    x = gen.make_input(gen.sample_broadcastable_shape(shape))
    gen.add_tested_operator([x, gen.make_indices(shape)], make_tensor_like(x, shape))


@register_generator("REVERSE_V2", f"{NUMERIC_VARIANTS} bool float16")
def _generate_reverse(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(1, 5))
    first_axis = gen.sample_int(0, len(x.shape) - 1)
    # TFLite supports only contiguous axes.
    axes = np.arange(first_axis, gen.sample_int(first_axis, len(x.shape) - 1) + 1)
    gen.add_tested_operator([x, gen.make_indices(axes - gen.choose(0, 0, len(x.shape)))], make_tensor_like(x))


@register_generator("SPACE_TO_DEPTH DEPTH_TO_SPACE", "float32 int8 uint8 int32 int64")
def _generate_space_to_depth(gen: ModelGenerator) -> None:
    block_size = gen.sample_size(2, 4, minimum=2)
    batch_size = gen.sample_size(1, 2)
    height = gen.sample_size(2, 5)
    width = gen.sample_size(3, 5)
    depth = gen.sample_size(2, 20)
    shapes = [
        (batch_size, height * block_size, width * block_size, depth),
        (batch_size, height, width, depth * block_size * block_size),
    ]
    input_shape, output_shape = shapes if gen.operator == "SPACE_TO_DEPTH" else shapes[::-1]
    x = gen.make_input(input_shape)
    gen.add_tested_operator(
        [x],
        make_tensor_like(x, output_shape),
        make_options(gen.operator.title().replace("_", ""), blockSize=block_size),
    )


@register_generator("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", f"{NUMERIC_VARIANTS} float32_dynamic")
def _generate_space_to_batch(gen: ModelGenerator) -> None:
    block_shape = [gen.sample_size(2, 3) for _ in range(gen.choose(1, 2, 2))]
    block_counts = [gen.sample_size(3, 6, minimum=2) for _ in block_shape]
    paddings = [[gen.sample_int(0, block_size), gen.sample_int(0, block_size - 1)] for block_size in block_shape]
    batch_size = gen.sample_size(1, 2)
    depth = gen.sample_size(3, 20)
    spatial_shape = [
        block_size * count - sum(padding)
        for block_size, count, padding in zip(block_shape, block_counts, paddings, strict=True)
    ]
    shapes = [(batch_size, *spatial_shape, depth), (batch_size * math.prod(block_shape), *block_counts, depth)]
    input_shape, output_shape = shapes if gen.operator == "SPACE_TO_BATCH_ND" else shapes[::-1]
    x = gen.make_input(input_shape)
    gen.add_tested_operator(
        [x, gen.make_indices(block_shape), gen.make_indices(paddings)], make_tensor_like(x, output_shape)
    )


@register_generator("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", "float32 int8 uint8 int16 float32_dynamic")
@register_generator(
    "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", "float32_corners int8_corners float32_halfpixel int8_halfpixel"
)
@register_generator("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", "uint8_corners uint8_halfpixel int16_halfpixel")
@register_generator("RESIZE_BILINEAR", "int8_dynamic uint8_dynamic uint8_halfpixel_dynamic int8_halfpixel_computed")
def _generate_resize(gen: ModelGenerator) -> None:
    x = gen.make_input(
        (gen.sample_size(1, 2), gen.sample_size(3, 9), gen.sample_size(4, 9), min(gen.sample_channel_count(3), 70))
    )
    factor = gen.sample_size(2, 3, minimum=2)
    output_size = gen.choose(
        [factor * x.shape[1], factor * x.shape[2]], [gen.sample_size(6, 20), gen.sample_size(6, 20)]
    )
    name = gen.operator.title().replace("_", "")
    options = make_options(name, alignCorners=gen.has_tag("corners"), halfPixelCenters=gen.has_tag("halfpixel"))
    gen.add_tested_operator(
        [x, gen.make_indices(output_size)], make_tensor_like(x, (x.shape[0], *output_size, x.shape[3])), options
    )


@register_generator("RESIZE_NEAREST_NEIGHBOR", "int8_wide uint8_wide")
def _generate_wide_resize(gen: ModelGenerator) -> None:
    """Resizes a row so wide that fixed-point and float32 coordinates select different source pixels."""
    x = gen.make_input((1, 1, gen.sample_int(300, 400), 1))
    width = gen.sample_int(600, 700)
    gen.add_tested_operator(
        [x, gen.make_indices([1, width])], make_tensor_like(x, (1, 1, width, 1)), make_options("ResizeNearestNeighbor")
    )
