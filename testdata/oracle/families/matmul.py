"""Operators with a weight matrix: FULLY_CONNECTED, BATCH_MATMUL and EMBEDDING_LOOKUP."""

import math

import numpy as np

from oracle.builder import (
    Operator,
    QuantizationParams,
    Tensor,
    make_options,
)
from oracle.families.weights import (
    COMMON_VARIANTS,
    EXTRA_INTEGER_VARIANTS,
    WEIGHT_ONLY_VARIANTS,
    choose_bias_type,
    estimate_output_magnitude,
    make_quantized_weights,
    make_weights,
    make_weights_and_bias,
    sample_long_reduction_size,
)
from oracle.model_generator import (
    NONE,
    ModelGenerator,
    make_constant,
    register_generator,
)


def add_fully_connected(gen: ModelGenerator, x: Tensor, depth: int, channel_count: int) -> Tensor:
    """Appends a FULLY_CONNECTED over rows of `depth` elements."""
    # With an int16 output for 8-bit inputs, the reference kernel crashes without a bias.
    weights, bias, max_abs = make_weights_and_bias(
        gen, x, (channel_count, depth), 0, depth, needs_bias=gen.has_tag("to")
    )
    keep_dims = x.shape[-1] == depth and gen.sample_bool()
    options = make_options(
        "FullyConnected",
        # TFLite ignores the fused activation with blockwise weights.
        fusedActivationFunction=NONE if gen.has_tag("blockwise") else gen.sample_activation(),
        keepNumDims=keep_dims,
        asymmetricQuantizeInputs=gen.has_tag("asym"),
        quantizedBiasType=choose_bias_type(gen),
    )
    output = gen.make_tensor(
        (*x.shape[:-1], channel_count) if keep_dims else (math.prod(x.shape) // depth, channel_count), max_abs
    )
    if gen.has_tag("to"):
        output = Tensor(output.shape, gen.tags[-1], gen.sample_quantization(max_abs, gen.tags[-1]))
    return gen.graph.add_operator(
        "FULLY_CONNECTED", [x, weights] + ([bias] if bias or gen.sample_bool() else []), output, options
    )


@register_generator(
    "FULLY_CONNECTED",
    f"{COMMON_VARIANTS} {WEIGHT_ONLY_VARIANTS} {EXTRA_INTEGER_VARIANTS} "
    "float32_weights_bfloat16 float32_weightonly_int2",
)
@register_generator(
    "FULLY_CONNECTED", "int8_int4 int8_int2_perchannel int8_offset int8_dynamic float32_dynamic uint8_to_int16"
)
@register_generator(
    "FULLY_CONNECTED", "hybrid hybrid_asym hybrid_asym_perchannel hybrid_int4 hybrid_int4_asym_perchannel"
)
@register_generator("FULLY_CONNECTED", "hybrid_int2_perchannel hybrid_int4_blockwise int16_int2_bias64")
@register_generator(
    "FULLY_CONNECTED", "int16_bias64_deep int16_bias64_by_int16 int16_bias64_offset int16_bias64_dynamic"
)
@register_generator("FULLY_CONNECTED", "hybrid_offset hybrid_dynamic uint8_dynamic int8_perchannel_offset")
@register_generator("FULLY_CONNECTED", "hybrid_int4_blockwise_blockshape hybrid_int4_asym_blockwise_blockshape")
@register_generator(
    "FULLY_CONNECTED", "hybrid_int4_asym_wide int8_computed int8_ties uint8_ties hybrid_asym_armxnnpack"
)
@register_generator("FULLY_CONNECTED", "hybrid_int4_asym_blockwise_blockshape_halves")
def _generate_fully_connected(gen: ModelGenerator) -> None:
    depth = gen.sample_channel_count(20)
    channel_count = gen.sample_channel_count(7)
    if gen.has_tag("blockwise", "wide"):
        # TFLite's 4-bit kernel, which also reads blockwise scales, needs at least 4 output channels.
        depth = 32 * gen.sample_size(2, 8)
        channel_count = max(channel_count, 4)
    elif gen.has_tag("deep"):
        depth = sample_long_reduction_size(gen)
        channel_count = gen.sample_size(2, 40)
    elif gen.has_tag("hybrid") and gen.has_tag("int4", "int2"):
        depth = -(-depth // 4) * 4  # TFLite's packed kernels require byte-aligned rows.
    batch_shape = [gen.sample_size(2, 5) for _ in range(gen.choose(0, 1, 1, 1, 2, 3))]
    inner_shape = [2, depth // 2] if depth % 2 == 0 and gen.sample_bool(0.15) else [depth]
    x = gen.make_input(batch_shape + inner_shape)
    if gen.has_tag("halves") and x.input_data is not None:  # With the input scale 1, every half is a rounding tie.
        rows = x.input_data.reshape(-1, depth)
        rows[:] = gen.sample_values(rows.shape, "int16", (0, 510)) / 2
        rows[:, 0] = 255
    add_fully_connected(gen, x, depth, channel_count)


@register_generator("FULLY_CONNECTED", "uint8_shuffled uint8_shuffled_apart")
def _generate_shuffled_fully_connected(gen: ModelGenerator) -> None:
    row_count = gen.choose(1, 4)
    depth = 16 * gen.sample_size(2, 8)
    channel_count = 4 * gen.sample_size(2, 12)
    x = gen.make_fixed_input(
        gen.sample_values((row_count, depth), "uint8"), QuantizationParams([gen.sample_scale(1 / 128)], [128])
    )
    weight_values = gen.sample_values((channel_count, depth), "int8", (-127, 127)).view(np.uint8)
    weights = make_constant(weight_values, "uint8", QuantizationParams([gen.sample_scale(1 / 512)], [128]))
    assert x.quantization and weights.quantization
    bias_quantization = QuantizationParams([float(np.float32(x.quantization.scale * weights.quantization.scale))], [0])
    bias = gen.fill_random(Tensor((channel_count,), "int32", bias_quantization), (-9000, 9000), is_constant=True)
    output = Tensor((row_count, channel_count), "int16", gen.sample_quantization(4, "int16"))
    workspace = Tensor(x.shape, "uint8", x.quantization)
    options = make_options("FullyConnected", weightsFormat=1)
    gen.graph.operators.append(Operator("FULLY_CONNECTED", [x, weights, bias], [output, workspace], options))
    gen.graph.outputs = [output]


@register_generator(
    "BATCH_MATMUL", "float32 int8 int16 int8_to_int32 hybrid hybrid_asym hybrid_perchannel int16_by_int8"
)
@register_generator("BATCH_MATMUL", "int8_centred float32_vector")
def _generate_batch_matmul(gen: ModelGenerator) -> None:
    batch_shape = tuple(gen.sample_size(2, 3) for _ in range(gen.sample_int(0, 3)))
    # TFLite uses the wrong row scales when more than one batch dimension exceeds 1.
    if gen.has_tag("hybrid"):
        batch_shape = (1,) * (len(batch_shape) - 1) + batch_shape[-1:]
    row_count = gen.sample_size(3, 20)
    depth = min(gen.sample_channel_count(7), 130)
    column_count = min(gen.sample_channel_count(4), 70)
    adjoint_x = gen.sample_bool(0.3)
    adjoint_y = gen.sample_bool()
    if gen.has_tag("vector"):  # Attention for a single token.
        row_count = 1
        adjoint_y = False
    x = gen.make_input(
        gen.choose(batch_shape, gen.sample_broadcastable_shape(batch_shape))
        + ((depth, row_count) if adjoint_x else (row_count, depth))
    )
    shape = gen.choose(batch_shape, gen.sample_broadcastable_shape(batch_shape)) + (
        (column_count, depth) if adjoint_y else (depth, column_count)
    )
    if gen.has_tag("hybrid", "by"):
        y = make_quantized_weights(gen, shape, len(shape) - 1 - adjoint_y, 1, gen.has_tag("perchannel"))
    else:
        y = gen.fill_random(gen.make_tensor(shape), is_constant=not gen.has_tag("vector") and gen.sample_bool())
    output = gen.make_tensor(
        (*np.broadcast_shapes(x.shape[:-2], shape[:-2]), row_count, column_count),
        estimate_output_magnitude(x, y, depth),
    )
    if gen.has_tag("to"):
        output.type = "int32"
    gen.add_tested_operator(
        [x, y],
        output,
        make_options("BatchMatMul", adjX=adjoint_x, adjY=adjoint_y, asymmetricQuantizeInputs=gen.has_tag("asym")),
    )


@register_generator(
    "EMBEDDING_LOOKUP", "float32 int8 int32 hybrid hybrid_perchannel hybrid_int4 hybrid_int4_perchannel"
)
@register_generator("EMBEDDING_LOOKUP", "hybrid_int2_perchannel hybrid_int4_blockwise")
def _generate_embedding_lookup(gen: ModelGenerator) -> None:
    width = (
        32 * gen.sample_size(2, 6)
        if gen.has_tag("blockwise")
        else gen.sample_channel_count() * (4 if gen.has_tag("int4", "int2") else 1)
    )
    shape = (
        gen.sample_size(5, 40, minimum=2),
        *([2] if gen.sample_bool(0.2) and not gen.has_tag("blockwise") else []),
        width,
    )
    embeddings = (
        make_weights(gen, shape, 0, 2)
        if gen.has_tag("hybrid")
        else gen.fill_random(gen.make_tensor(shape), is_constant=True)
    )
    indices = gen.make_fixed_input(gen.sample_values((gen.sample_size(3, 12),), "int32", (0, shape[0] - 1)))
    gen.add_tested_operator(
        [indices, embeddings],
        Tensor(indices.shape + shape[1:], gen.type, None if gen.has_tag("hybrid") else embeddings.quantization),
    )
