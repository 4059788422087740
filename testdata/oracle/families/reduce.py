"""Pooling and reduction operators."""

import math
from itertools import accumulate

import numpy as np

from oracle.builder import Tensor, get_type_code, make_options
from oracle.families.window import Window, make_window_input, sample_window
from oracle.model_generator import ModelGenerator, get_magnitude, make_tensor_like, register_generator


def add_pool(gen: ModelGenerator, operator: str, x: Tensor, window: Window) -> Tensor:
    """Appends a pooling operator."""
    fields = {"filterHeight": window.sizes[0], "filterWidth": window.sizes[1], **window.get_option_fields()}
    output = make_tensor_like(x, (x.shape[0], *window.get_output_sizes(x.shape[1:3]), x.shape[3]))
    return gen.graph.add_operator(
        operator, [x], output, make_options("Pool2D", fusedActivationFunction=gen.sample_activation(), **fields)
    )


@register_generator("AVERAGE_POOL_2D MAX_POOL_2D", "float32 int8 uint8 int16")
@register_generator("L2_POOL_2D", "float32")
def _generate_pool(gen: ModelGenerator) -> None:
    window = sample_window(gen, dilated=False)
    x = make_window_input(gen, window, gen.sample_channel_count(5))
    if gen.sample_bool(0.15):
        window.sizes = list(x.shape[1:3])
    add_pool(gen, gen.operator, x, window)


@register_generator("MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD", "float32 int8 int16 int32 int64 float32_dynamic")
@register_generator("MEAN SUM REDUCE_MAX REDUCE_MIN", "uint8")
@register_generator("MEAN", "int8_spatial uint8_spatial int16_spatial float32_spatial")
@register_generator("MEAN SUM", "int8_dynamic uint8_dynamic int8_spatial_dynamic uint8_spatial_dynamic")
@register_generator("MEAN", "int8_spatial_computed int8_spatial_armxnnpack")
@register_generator("SUM", "uint8_dynamic_arm float16")
@register_generator("MEAN REDUCE_MAX REDUCE_MIN", "float16_xnnpack")
@register_generator("SUM", "float32_empty int16_rescaled")
@register_generator("REDUCE_MAX REDUCE_MIN REDUCE_PROD", "int32_empty")
@register_generator("REDUCE_ANY REDUCE_ALL", "bool")
def _generate_reduction(gen: ModelGenerator) -> None:
    shape = gen.sample_shape(4, 4) if gen.has_tag("spatial") else gen.sample_shape(1, 5)
    if gen.operator == "REDUCE_PROD":
        shape = tuple(min(size, 3) for size in shape[:3])
    axes = (
        [1, 2]
        if gen.has_tag("spatial")
        else [gen.sample_axis(len(shape)) for _ in range(gen.sample_int(1, len(shape)))]
    )
    reduced_axes = {axis % len(shape) for axis in axes}
    keep_dims = gen.sample_bool()
    reduced_count = max(math.prod(shape[axis] for axis in reduced_axes), 1)
    x = gen.make_tensor(shape, 1.5 if gen.operator == "REDUCE_PROD" else None)
    bound = 2 if gen.operator == "REDUCE_PROD" else 4 if gen.type.startswith("float") else 100_000
    gen.fill_random(x, None if x.quantization else (-bound, bound))
    if (gen.operator, gen.type) == ("SUM", "int16"):
        # Larger values overflow the reference kernel's accumulator.
        gen.fill_random(x, (-32767 // reduced_count + 1, 32767 // reduced_count))
    if gen.type == "bool":
        x.input_data = (gen.rng.random((1, *shape)) < 0.7 / reduced_count) ^ (gen.operator == "REDUCE_ALL")
    output = make_tensor_like(
        x,
        [
            1 if axis in reduced_axes else size
            for axis, size in enumerate(shape)
            if keep_dims or axis not in reduced_axes
        ],
    )
    range_factor = {"MEAN": gen.sample_log_uniform(0.4, 1.5), "SUM": reduced_count**0.75, "REDUCE_PROD": 1}.get(
        gen.operator
    )
    if range_factor and (
        gen.has_tag("rescaled") or (gen.sample_bool(0.75) and (gen.operator, gen.type) != ("SUM", "int16"))
    ):
        output.quantization = gen.sample_quantization(get_magnitude(x) * range_factor)
    axis_operand = gen.make_indices(axes[0] if len(axes) == 1 and gen.sample_bool() else axes)
    gen.add_tested_operator([x, axis_operand], output, make_options("Reducer", keepDims=keep_dims))


@register_generator("MEAN AVERAGE_POOL_2D", "int16_overflow")
def _generate_overflowing_average(gen: ModelGenerator) -> None:
    size = gen.sample_int(270, 400)
    pixel = [gen.sample_int(30_000, 32_767), gen.sample_int(-32_768, -30_000)]
    # Equal pixels keep the compressed case small.
    x = gen.make_fixed_input(np.full((1, size, size, 2), pixel, np.int16), gen.sample_quantization())
    output = make_tensor_like(x, (1, 1, 1, 2))
    if gen.operator == "MEAN":
        gen.add_tested_operator([x, gen.make_indices([1, 2])], output, make_options("Reducer", keepDims=True))
    else:
        options = make_options("Pool2D", filterHeight=size, filterWidth=size, strideH=size, strideW=size)
        gen.add_tested_operator([x], output, options)


@register_generator("REDUCE_PROD", "int8_overflow int16_overflow")
def _generate_overflowing_product(gen: ModelGenerator) -> None:
    x = gen.fill_random(gen.make_tensor((gen.sample_int(4, 16), gen.sample_int(10, 14)), 30))
    gen.add_tested_operator([x, gen.make_indices([1])], make_tensor_like(x, x.shape[:1]), make_options("Reducer"))


@register_generator("CUMSUM", "int8_centred_overflow")
def _generate_overflowing_cumulative_sum(gen: ModelGenerator) -> None:
    length = gen.sample_int(50, 100)
    x = gen.make_fixed_input(gen.rng.integers(60, 128, (2, length), np.int8), gen.sample_quantization())
    output = gen.make_tensor(x.shape, get_magnitude(x) * length)
    gen.add_tested_operator([x, gen.make_indices(1)], output, make_options("Cumsum"))


@register_generator("ARG_MAX ARG_MIN", "float32 int8 uint8 int32 bool int8_index64 float32_dynamic")
def _generate_arg_min_max(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(1, 5), gen.choose(None, (0, 3)))
    axis = gen.sample_axis(len(x.shape))
    output_type = gen.choose("int32", "int64")
    shape = tuple(size for index, size in enumerate(x.shape) if index != axis % len(x.shape))
    options = make_options(gen.operator.title().replace("_", ""), outputType=get_type_code(output_type))
    gen.add_tested_operator([x, gen.make_indices(gen.choose(axis, [axis]))], Tensor(shape, output_type), options)


@register_generator("CUMSUM", "float32 int32 int64 int8_centred")
def _generate_cumulative_sum(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(1, 5), (-100_000, 100_000) if gen.type in ("int32", "int64") else None)
    axis = gen.sample_axis(len(x.shape))
    output = gen.make_tensor(x.shape, get_magnitude(x) * x.shape[axis] ** 0.75)
    gen.add_tested_operator(
        [x, gen.make_indices(axis)],
        output,
        make_options("Cumsum", exclusive=gen.sample_bool(), reverse=gen.sample_bool()),
    )


@register_generator("SEGMENT_SUM", "float32 int32 float32_dynamic")
def _generate_segment_sum(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(1, 3), (-100_000, 100_000) if gen.type == "int32" else None)
    segment_ids = list(accumulate((int(gen.sample_bool()) for _ in range(x.shape[0] - 1)), initial=0))
    gen.add_tested_operator(
        [x, gen.make_indices(segment_ids)], make_tensor_like(x, (segment_ids[-1] + 1, *x.shape[1:]))
    )
