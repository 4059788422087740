"""Convolution operators: regular, depthwise, transposed and three-dimensional."""

import math

from oracle.builder import (
    Tensor,
    make_options,
)
from oracle.families.weights import (
    COMMON_VARIANTS,
    EXTRA_INTEGER_VARIANTS,
    WEIGHT_ONLY_VARIANTS,
    choose_bias_type,
    make_weights_and_bias,
    sample_long_reduction_size,
)
from oracle.families.window import Window, make_window_input, sample_window
from oracle.model_generator import (
    ModelGenerator,
    register_generator,
)


def add_conv(gen: ModelGenerator, x: Tensor, window: Window, channel_count: int, group_count: int = 1) -> Tensor:
    """Appends a CONV_2D."""
    shape = (channel_count, *window.sizes, x.shape[3] // group_count)
    weights, bias, max_abs = make_weights_and_bias(
        gen, x, shape, 0, math.prod(shape[1:]), needs_bias=not gen.has_tag("nobias")
    )
    fields = {
        "fusedActivationFunction": gen.sample_activation(),
        "quantizedBiasType": choose_bias_type(gen),
        **window.get_dilated_option_fields(),
    }
    output = gen.make_tensor((x.shape[0], *window.get_output_sizes(x.shape[1:3]), channel_count), max_abs)
    return gen.graph.add_operator(
        "CONV_2D", [x, weights, None if gen.has_tag("nobias") else bias], output, make_options("Conv2D", **fields)
    )


@register_generator(
    "CONV_2D",
    f"{COMMON_VARIANTS} {WEIGHT_ONLY_VARIANTS} {EXTRA_INTEGER_VARIANTS} "
    "hybrid hybrid_int4_perchannel int8_dynamic float32_dynamic",
)
@register_generator("CONV_2D", "float32_grouped int8_perchannel_grouped uint8_grouped int16_bias64_grouped")
@register_generator("CONV_2D", "int8_offset hybrid_offset uint8_dynamic int16_bias32_grouped int16_bias64_deep")
@register_generator("CONV_2D", "hybrid_perchannel_grouped float32_nobias int8_perchannel_nobias")
@register_generator("CONV_2D", "int8_perchannel_computed int8_ties uint8_ties")
@register_generator("CONV_2D", "uint8_perchannel_circle int8_perchannel_negative hybrid_perchannel_negative")
@register_generator("CONV_2D", "hybrid_perchannel_offset")
def _generate_conv(gen: ModelGenerator) -> None:
    window = sample_window(gen)
    group_count = gen.sample_int(2, 4) if gen.has_tag("grouped") else 1
    depth, channel_count = (
        -(-gen.sample_channel_count(small_max) // group_count) * group_count for small_max in (5, 7)
    )
    if gen.has_tag("hybrid"):
        channel_count = max(channel_count, 2)  # TFLite treats a filter with one scale as quantized per tensor.
    if gen.has_tag("deep"):
        depth = max(sample_long_reduction_size(gen) // math.prod(window.sizes), 1)
        channel_count = gen.sample_size(2, 20)
    elif math.prod(window.sizes) * depth * channel_count > 100_000:
        channel_count = group_count * gen.sample_int(2, 12)
    add_conv(gen, make_window_input(gen, window, depth), window, channel_count, group_count)


def add_depthwise(gen: ModelGenerator, x: Tensor, window: Window, multiplier: int) -> Tensor:
    """Appends a DEPTHWISE_CONV_2D."""
    channel_count = x.shape[3] * multiplier
    shape = (1, *window.sizes, channel_count)
    reduction_size = math.prod(window.sizes)
    weights, bias, max_abs = make_weights_and_bias(
        gen, x, shape, 3, reduction_size, needs_bias=not gen.has_tag("nobias")
    )
    fields = {
        "fusedActivationFunction": gen.sample_activation(),
        "depthMultiplier": multiplier,
        **window.get_dilated_option_fields(),
    }
    output = gen.make_tensor((x.shape[0], *window.get_output_sizes(x.shape[1:3]), channel_count), max_abs)
    inputs = [x, weights] if gen.has_tag("nobias") else [x, weights, bias]
    return gen.graph.add_operator("DEPTHWISE_CONV_2D", inputs, output, make_options("DepthwiseConv2D", **fields))


@register_generator("DEPTHWISE_CONV_2D", f"{COMMON_VARIANTS} {WEIGHT_ONLY_VARIANTS} int8_int4_perchannel")
@register_generator(
    "DEPTHWISE_CONV_2D", "int8_dynamic float32_dynamic float32_nobias int8_perchannel_nobias int8_offset"
)
@register_generator("DEPTHWISE_CONV_2D", "uint8_ties uint8_3x3_ties")
@register_generator("DEPTHWISE_CONV_2D", "uint8_perchannel_circle int8_perchannel_negative")
def _generate_depthwise(gen: ModelGenerator) -> None:
    window = sample_window(gen)
    depth = max(gen.sample_channel_count(6), 2 if gen.has_tag("hybrid") else 1)
    if gen.has_tag("3x3"):
        window = Window(window.padding, [3, 3], [gen.choose(1, 2)] * 2, [1, 1])
        add_depthwise(gen, make_window_input(gen, window, 8 * gen.sample_size(2, 4)), window, 1)
        return
    add_depthwise(
        gen,
        make_window_input(gen, window, depth),
        window,
        gen.choose(1, 1, 1, 2, gen.sample_size(3, 8 if depth < 20 else 3)),
    )


@register_generator("TRANSPOSE_CONV", f"{COMMON_VARIANTS} int16_bias32 float32_weightonly float32_dynamic int8_dynamic")
@register_generator("TRANSPOSE_CONV", "uint8_dynamic int8_offset int8_computed_ties uint8_ties")
@register_generator("TRANSPOSE_CONV", "uint8_perchannel_circle")
def _generate_transpose_conv(gen: ModelGenerator) -> None:
    window = sample_window(gen, dilated=False)
    depth = min(gen.sample_channel_count(5), 70)
    channel_count = max(min(gen.sample_channel_count(4), 70), 2 if gen.has_tag("hybrid") else 1)
    output_shape = make_window_input(gen, window, channel_count).shape
    x = gen.make_input((output_shape[0], *window.get_output_sizes(output_shape[1:3]), depth))
    reduction_size = depth * max(1, math.prod(window.sizes) // math.prod(window.strides))
    weights, bias, max_abs = make_weights_and_bias(gen, x, (channel_count, *window.sizes, depth), 0, reduction_size)
    fields = {
        "fusedActivationFunction": gen.sample_activation(),
        "quantizedBiasType": choose_bias_type(gen),
        **window.get_option_fields(),
    }
    inputs = [gen.make_indices(output_shape), weights, x] + ([bias] if bias else [])
    gen.add_tested_operator(inputs, gen.make_tensor(output_shape, max_abs), make_options("TransposeConv", **fields))


def _make_conv_3d_options(gen: ModelGenerator, window: Window) -> object:
    fields = {
        "strideD": window.strides[0],
        "dilationDFactor": window.dilations[0],
        **window.get_dilated_option_fields(),
    }
    return make_options("Conv3D", fusedActivationFunction=gen.sample_activation(), **fields)


@register_generator("CONV_3D", "float32")
def _generate_conv_3d(gen: ModelGenerator) -> None:
    window = sample_window(gen, spatial_rank=3, dilated=gen.large)
    x = make_window_input(gen, window, gen.sample_size(2, 6))
    channel_count = gen.sample_size(3, 20)
    shape = (*window.sizes, x.shape[4], channel_count)
    weights, bias, _ = make_weights_and_bias(gen, x, shape, 4, math.prod(shape[:4]))
    output = gen.make_tensor((x.shape[0], *window.get_output_sizes(x.shape[1:4]), channel_count))
    gen.add_tested_operator([x, weights, bias], output, _make_conv_3d_options(gen, window))


@register_generator("CONV_3D_TRANSPOSE", "float32")
def _generate_conv_3d_transpose(gen: ModelGenerator) -> None:
    window = sample_window(gen, spatial_rank=3, dilated=gen.large)
    output_shape = make_window_input(gen, window, gen.sample_size(3, 20)).shape
    x = gen.make_input((output_shape[0], *window.get_output_sizes(output_shape[1:4]), gen.sample_size(2, 6)))
    weights, bias, _ = make_weights_and_bias(gen, x, (*window.sizes, output_shape[4], x.shape[4]), 3, x.shape[4])
    gen.add_tested_operator(
        [gen.make_indices(output_shape), weights, x] + ([bias] if bias else []),
        gen.make_tensor(output_shape),
        _make_conv_3d_options(gen, window),
    )
