"""Weights with any block shape or a quant_spec, and products of int8 inputs with float outputs."""

import math

import numpy as np
from flatbuffers import flexbuffers

from oracle.builder import BlockwiseQuantization, QuantizationParams, Shape, Tensor, make_options
from oracle.families.unary import add_to_input
from oracle.families.weights import make_quantized_weights
from oracle.model_generator import ModelGenerator, get_half_range, get_magnitude, get_type_range, register_generator

_WEIGHT_TYPES = ("int2", "int4", "uint4", "int8", "uint8", "int16")


def _make_block_parameters(gen: ModelGenerator, counts: Shape, type_name: str, bounds: tuple[float, float]) -> Tensor:
    shape = tuple(count if gen.sample_bool(0.75) else 1 for count in counts)
    return gen.fill_random(Tensor(shape, type_name), bounds, is_constant=True)


def _make_blockwise_weights(gen: ModelGenerator, shape: Shape, max_abs: float) -> Tensor:
    """Returns a constant of about ±max_abs, with partial blocks and broadcast parameters."""
    type_name = gen.choose(*_WEIGHT_TYPES)
    block_shape = tuple(gen.choose(1, size, gen.sample_int(1, size), gen.sample_int(1, size + 2)) for size in shape)
    counts = tuple(-(-size // extent) for size, extent in zip(shape, block_shape, strict=True))
    scale = max_abs / get_half_range(type_name)
    scale_type = gen.choose("float32", "bfloat16", "float32" if type_name == "int16" else "float16")
    scales = _make_block_parameters(gen, counts, scale_type, (gen.choose(-scale, scale / 4), scale))
    zero_points = None
    if type_name.startswith("u") or gen.sample_bool():
        middle = sum(get_type_range(type_name)) // 2
        zero_point_type = gen.choose("float32", "int32", "int16")
        zero_points = _make_block_parameters(gen, counts, zero_point_type, (middle - 1, middle + 2))
    blockwise = BlockwiseQuantization(scales, block_shape[-1], block_shape, zero_points)
    return gen.fill_random(Tensor(shape, type_name, blockwise=blockwise), is_constant=True)


def _make_output(gen: ModelGenerator, shape: Shape) -> Tensor:
    return Tensor(shape, gen.tags[-1]) if gen.has_tag("to") else gen.make_tensor(shape, 4)


@register_generator(
    "FULLY_CONNECTED",
    "hybrid_anyblock hybrid_anyblock_asym float16_anyblock int8_anyblock int8_anyblock_to_float32 "
    "int8_anyblock_to_float16 int8_to_float32 int8_offset_to_float32 int8_int4_perchannel_to_float16",
)
def _generate_fully_connected(gen: ModelGenerator) -> None:
    depth, channel_count = gen.sample_channel_count(20), gen.sample_channel_count(5)
    x = gen.make_input((gen.sample_size(2, 9), depth))
    max_abs = 4 / get_magnitude(x) / math.sqrt(depth)
    if gen.has_tag("anyblock"):
        weights = _make_blockwise_weights(gen, (channel_count, depth), max_abs)
    else:
        weights = make_quantized_weights(gen, (channel_count, depth), 0, max_abs, gen.has_tag("perchannel"))
    output = _make_output(gen, (x.shape[0], channel_count))
    if output.quantization:
        scales = [gen.sample_scale(1e-3) for _ in range(gen.choose(1, channel_count))]
        bias = Tensor((channel_count,), "int32", QuantizationParams(scales, [0] * len(scales)))
        gen.fill_random(bias, (-1000, 1000), is_constant=True)
    else:
        bias = gen.fill_random(Tensor((channel_count,), gen.choose("float32", output.type)), (-1, 1), is_constant=True)
    fields = {"fusedActivationFunction": gen.sample_activation(), "asymmetricQuantizeInputs": gen.has_tag("asym")}
    gen.add_tested_operator(
        [x, weights, gen.choose(bias, bias, None)], output, make_options("FullyConnected", **fields)
    )


@register_generator("FULLY_CONNECTED", "hybrid_int2_quantspec hybrid_int2_quantspec_offset")
def _generate_quant_spec(gen: ModelGenerator) -> None:
    spec = {
        "spec": f"{'c' * gen.has_tag('offset')}int2_fp32_int4_e8m0_drq",
        "act_dilation": gen.choose(0, 0.5, 1.5),
    }
    depth, channel_count = 32 * gen.sample_size(2, 6), gen.sample_channel_count(5)
    x = gen.make_input((gen.sample_size(2, 5), depth))
    quantization = QuantizationParams([gen.sample_scale(0.05) for _ in range(channel_count)], [0] * channel_count)
    weights = gen.fill_random(Tensor((channel_count, depth), "int2", quantization), is_constant=True)
    bias = gen.fill_random(Tensor((channel_count,), "float32"), is_constant=True)
    fields = {"fusedActivationFunction": gen.sample_activation(), "quantSpec": list(flexbuffers.Dumps(spec))}
    output = gen.make_tensor((x.shape[0], channel_count))
    gen.add_tested_operator([x, weights, bias], output, make_options("FullyConnected", **fields))


@register_generator("BATCH_MATMUL", "int8_anyblock int8_anyblock_to_float32 int8_to_float32 int8_to_float16")
def _generate_batch_matmul(gen: ModelGenerator) -> None:
    batch_shape = tuple(gen.sample_size(2, 3) for _ in range(gen.sample_int(0, 2)))
    row_count, depth, column_count = gen.sample_size(3, 9), gen.sample_channel_count(9), gen.sample_size(4, 20)
    adjoint_x, adjoint_y = gen.sample_bool(), gen.sample_bool()
    x = gen.make_input(gen.sample_broadcastable_shape(batch_shape) + (row_count, depth)[:: -1 if adjoint_x else 1])
    shape = gen.sample_broadcastable_shape(batch_shape) + (depth, column_count)[:: -1 if adjoint_y else 1]
    if gen.has_tag("anyblock"):
        y = _make_blockwise_weights(gen, shape, 4 / get_magnitude(x) / math.sqrt(depth))
    else:
        y = gen.fill_random(gen.make_tensor(shape, 1), is_constant=gen.sample_bool())
    output = _make_output(gen, (*np.broadcast_shapes(x.shape[:-2], shape[:-2]), row_count, column_count))
    gen.add_tested_operator([x, y], output, make_options("BatchMatMul", adjX=adjoint_x, adjY=adjoint_y))


@register_generator("EMBEDDING_LOOKUP", "hybrid_anyblock hybrid_anyblock_to_float16")
def _generate_embedding_lookup(gen: ModelGenerator) -> None:
    table = _make_blockwise_weights(gen, gen.sample_shape(2, 4), 2)
    indices = gen.make_fixed_input(gen.sample_values((gen.sample_size(3, 12),), "int32", (0, table.shape[0] - 1)))
    gen.add_tested_operator([indices, table], _make_output(gen, indices.shape + table.shape[1:]))


@register_generator("DEQUANTIZE", "float32_anyblock")
def _generate_dequantize(gen: ModelGenerator) -> None:
    x = _make_blockwise_weights(gen, gen.sample_shape(1, 4), 2)
    add_to_input(gen, gen.add_tested_operator([x], gen.make_tensor(x.shape)))


@register_generator("DEQUANTIZE", "int8_outofrange uint8_outofrange int16_outofrange")
@register_generator("QUANTIZE", "int8_outofrange uint8_outofrange")
def _generate_out_of_range_conversion(gen: ModelGenerator) -> None:
    minimum, maximum = get_type_range(gen.type)
    excess = int(gen.sample_log_uniform(1, 16_000 if gen.large else 100))
    zero_point = gen.choose(minimum - excess, maximum + excess)
    quantization = QuantizationParams([gen.choose(-1, 1) * gen.sample_scale(2 / (100 + excess))], [zero_point])
    tensors = [Tensor(gen.sample_shape(1), gen.type, quantization)]
    tensors.insert(gen.operator == "DEQUANTIZE", Tensor(tensors[0].shape, "float32"))
    gen.add_tested_operator([gen.fill_random(tensors[0])], tensors[1])
