"""Weights and biases in every quantization scheme, for the convolution and matrix multiplication generators."""

import math

import numpy as np

from oracle.builder import (
    Array,
    BlockwiseQuantization,
    QuantizationParams,
    Shape,
    Tensor,
    get_type_code,
)
from oracle.model_generator import (
    ModelGenerator,
    dequantize_values,
    get_half_range,
    get_magnitude,
    get_type_range,
    make_constant,
)

COMMON_VARIANTS = "float32 int8 int8_perchannel uint8 int16_bias64 hybrid_perchannel"
WEIGHT_ONLY_VARIANTS = "float32_weightonly float32_weightonly_int4 float32_weights_float16"
EXTRA_INTEGER_VARIANTS = "int8_int4_perchannel int16_bias32 int16_int4_bias64"


def make_quantized_weights(gen: ModelGenerator, shape: Shape, axis: int, max_abs: float, per_channel: bool) -> Tensor:
    """Returns constant quantized weights that cover about ±max_abs. The variant's tags select their type."""
    type_name = next((tag for tag in ("int4", "int2") if gen.has_tag(tag)), "uint8" if gen.type == "uint8" else "int8")
    if gen.tags[-2:] == ["by", "int16"]:
        type_name = "int16"
    minimum, maximum = get_type_range(type_name)
    scale_count = shape[axis] if per_channel else 1
    scales = [
        gen.sample_scale(max_abs * gen.sample_log_uniform(0.6, 1.6) / get_half_range(type_name))
        for _ in range(scale_count)
    ]
    zero_point = 0
    if type_name == "uint8":
        zero_point = gen.choose(
            128, gen.sample_int(100, 156), gen.sample_int(100, 156), gen.sample_int(minimum, maximum)
        )
    elif gen.has_tag("offset"):
        zero_point = gen.sample_int(-20, 20)
    if type_name == "int8" and (gen.has_tag("hybrid") or not gen.has_tag("offset")):
        minimum += 1  # The quantization specification excludes -128 from symmetric weights.
    zero_points = [zero_point] * scale_count
    if gen.has_tag("circle"):
        zero_points = [gen.sample_int(minimum, maximum) for _ in scales]
    if gen.has_tag("negative"):
        scales[1::2] = [-scale for scale in scales[1::2]]
    quantization = QuantizationParams(scales, zero_points, axis if per_channel else 0)
    return make_constant(gen.sample_values(shape, type_name, (minimum, maximum)), type_name, quantization)


def make_weights(gen: ModelGenerator, shape: Shape, axis: int, max_abs: float) -> Tensor:
    """Returns weights of about ±max_abs in the format that the tags select, with output channels on `axis`."""
    if gen.has_tag("weightonly", "weights"):
        if gen.has_tag("weights"):
            compressed_weights = gen.fill_random(Tensor(shape, gen.tags[-1]), (-max_abs, max_abs), is_constant=True)
        else:
            compressed_weights = make_quantized_weights(gen, shape, axis, max_abs, gen.sample_bool(0.7))
        return gen.graph.add_operator(
            "CAST" if compressed_weights.type == "bfloat16" else "DEQUANTIZE",
            [compressed_weights],
            Tensor(shape, "float32"),
        )
    if gen.has_tag("blockwise"):
        block_size = gen.choose(*(divisor for divisor in (32, 64, 128) if shape[-1] % divisor == 0))
        scales = gen.fill_random(
            Tensor((shape[0], shape[1] // block_size), "float16"), (max_abs / 16, max_abs / 4), is_constant=True
        )
        blockwise = BlockwiseQuantization(scales, block_size, (1, block_size) if gen.has_tag("blockshape") else None)
        return gen.fill_random(Tensor(shape, "int4", blockwise=blockwise), is_constant=True)
    if gen.tags[0] == "float32":
        weights = gen.fill_random(Tensor(shape, "float32"), (-max_abs, max_abs), is_constant=True)
    else:
        per_channel = gen.has_tag("perchannel") or (gen.type == "int16" and gen.sample_bool(0.7))
        weights = make_quantized_weights(gen, shape, axis, max_abs, per_channel)
    if gen.has_tag("dynamic") and weights.data is not None:
        return gen.make_fixed_input(weights.data, weights.quantization)
    return weights


def estimate_output_magnitude(x: Tensor, weights: Tensor, reduction_size: int) -> float:
    """Estimates the maximum magnitude of a dot product of `reduction_size` elements of `x` and `weights`."""
    inputs: Array = np.array([-1, 1]) * get_magnitude(x) / 3 if x.input_data is None else dequantize_values(x)
    weight_values = dequantize_values(weights)
    standard_deviation = math.sqrt(reduction_size * np.mean(inputs**2) * np.mean(weight_values**2))
    return max(
        3 * standard_deviation + 1.5 * abs(reduction_size * float(inputs.mean() * weight_values.mean())),
        get_magnitude(x) / 100,
    )


def _shrink_to_zero_point(gen: ModelGenerator, tensor: Tensor) -> None:
    """Refills `tensor` with values near its zero point, so that a large requantization factor does not saturate."""
    assert tensor.quantization
    minimum, maximum = get_type_range(tensor.type)
    zero_point = tensor.quantization.zero_point
    gen.fill_random(tensor, (max(zero_point - 5, minimum), min(zero_point + 5, maximum)), tensor.data is not None)


def make_weights_and_bias(
    gen: ModelGenerator, x: Tensor, shape: Shape, axis: int, reduction_size: int, needs_bias: bool = False
) -> tuple[Tensor, Tensor | None, float]:
    """Returns weights whose output channels are on `axis`, a bias or None, and the estimated output magnitude."""
    weights = make_weights(
        gen, shape, axis, gen.sample_log_uniform(2, 8) / get_magnitude(x) / math.sqrt(reduction_size)
    )
    has_bias = needs_bias or gen.has_tag("bias32") or gen.sample_bool(0.8)
    if not (x.quantization and weights.quantization):
        return (
            weights,
            gen.fill_random(Tensor((shape[axis],), "float32"), (-1, 1), is_constant=True) if has_bias else None,
            4,
        )
    if gen.has_tag("ties"):
        _shrink_to_zero_point(gen, x)
        _shrink_to_zero_point(gen, weights)
    max_abs = estimate_output_magnitude(x, weights, reduction_size)
    if gen.has_tag("ties"):  # a factor of 1/2 to 1/16
        max_abs = 128 * x.quantization.scale * weights.quantization.scale * gen.choose(2, 4, 8, 16)
    scales = [float(np.float32(x.quantization.scale * scale)) for scale in weights.quantization.scales]
    has_int64_bias = x.type == "int16" and not gen.has_tag("bias32")
    bias = Tensor((shape[axis],), "int64" if has_int64_bias else "int32", QuantizationParams(scales, [0] * len(scales)))
    bound = max_abs / 4 / max(scales)
    if has_bias:
        gen.fill_random(bias, (-bound, bound), is_constant=True)
    if gen.has_tag("computed") and gen.operator != "TRANSPOSE_CONV":  # which computes its output shape instead
        weights = gen.compute_from_constant(weights)
    return weights, bias if has_bias else None, max_abs


def sample_long_reduction_size(gen: ModelGenerator) -> int:
    """Returns a reduction size at which the accumulator of an int16 kernel can exceed 32 bits."""
    return gen.choose(1152, 1152, 2304, gen.sample_int(1100, 2400)) if gen.large else gen.choose(1152, 1201)


def choose_bias_type(gen: ModelGenerator) -> int:
    """Returns the value of the quantizedBiasType option; 0 leaves it unset."""
    if gen.has_tag("bias32"):
        return get_type_code("int32")
    if gen.has_tag("by"):
        # With int16 weights, TFLite reads the bias as int32 unless quantizedBiasType is set.
        return get_type_code("int64")
    return gen.choose(0, get_type_code("int64")) if gen.has_tag("bias64") else 0
