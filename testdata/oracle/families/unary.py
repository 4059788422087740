"""Shape-preserving operators: activations, math functions, normalizations and type conversions."""

import math

import numpy as np

from oracle.builder import PACKED_BITS, QuantizationParams, Tensor, get_type_code, make_options
from oracle.model_generator import (
    FLOAT_TYPES,
    ModelGenerator,
    dequantize_values,
    get_half_range,
    get_magnitude,
    get_type_range,
    make_tensor_like,
    register_generator,
)


def get_unit_quantization(type_name: str, signed: bool) -> QuantizationParams | None:
    """Returns the fixed quantization of results in [0, 1] or, if signed, [-1, 1]."""
    if type_name in FLOAT_TYPES:
        return None
    minimum, maximum = get_type_range(type_name)
    if signed or type_name == "int16":
        return QuantizationParams([1 / get_half_range(type_name)], [(minimum + maximum + 1) // 2])
    return QuantizationParams([1 / 256], [minimum])


def add_activation(gen: ModelGenerator, operator: str, x: Tensor) -> Tensor:
    """Appends an activation function."""
    options = None
    output = gen.make_tensor(x.shape, get_magnitude(x) * gen.sample_log_uniform(0.7, 1.5))
    if operator in ("LOGISTIC", "TANH"):
        output.quantization = get_unit_quantization(x.type, signed=operator == "TANH")
    elif operator in ("RELU_N1_TO_1", "RELU_0_TO_1"):
        output.quantization = gen.sample_quantization(1.5)
    elif operator == "LEAKY_RELU":
        options = make_options("LeakyRelu", alpha=gen.choose(0.2, 0.5, gen.sample_log_uniform(0.01, 1.5)))
    elif operator == "GELU":
        options = make_options("Gelu", approximate=gen.sample_bool())
    if operator.startswith("RELU") and gen.sample_bool(0.3):
        output.quantization = x.quantization
    return gen.graph.add_operator(operator, [x], output, options)


@register_generator("RELU RELU6 LOGISTIC TANH LEAKY_RELU", "float32 int8 uint8 int16")
@register_generator("RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH GELU", "float32 int8 uint8")
@register_generator("ELU", "float32 int8")
@register_generator("GELU", "int16")
@register_generator("LOGISTIC TANH GELU", "float16")
@register_generator("RELU", "float32_empty int16_apart")
def _generate_activation(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(), (-9, 9) if gen.type in FLOAT_TYPES else None)
    add_activation(gen, gen.operator, x)


@register_generator("LOGISTIC TANH", "int16_pot")
def _generate_power_of_two_sigmoid(gen: ModelGenerator) -> None:
    add_activation(
        gen,
        gen.operator,
        gen.fill_random(Tensor(gen.sample_shape(), "int16", QuantizationParams([2.0 ** -gen.sample_int(11, 12)], [0]))),
    )


@register_generator("ABS NEG SQUARE SIN COS EXP FLOOR CEIL ROUND SIGN ZEROS_LIKE", "float32")
@register_generator("ABS EXP", "int8 int16")
@register_generator("EXP", "int16_arm")
@register_generator("ABS", "int16_plain")
@register_generator("ABS NEG SIGN ZEROS_LIKE", "int32")
@register_generator("NEG ZEROS_LIKE", "int64")
@register_generator("NEG", "int8_plain int16_plain")
@register_generator("ZEROS_LIKE", "int8_plain")
@register_generator("NEG SIN COS FLOOR", "float16")
@register_generator("SIGN", "float64")
@register_generator("LOGICAL_NOT", "bool")
def _generate_math_function(gen: ModelGenerator) -> None:
    x = gen.make_tensor(gen.sample_shape(), gen.sample_log_uniform(0.5, 3))
    is_unquantized_integer = gen.type.startswith("int") and not x.quantization
    # Exclude the minimum integer, whose negation overflows.
    gen.fill_random(x, (-get_type_range(gen.type)[1], get_type_range(gen.type)[1]) if is_unquantized_integer else None)
    max_abs = float(np.exp(dequantize_values(x)).max()) if gen.operator == "EXP" else get_magnitude(x)
    gen.add_tested_operator([x], gen.make_tensor(x.shape, max_abs))


@register_generator("SQRT RSQRT LOG", "float32 int8 int16")
def _generate_positive_domain_function(gen: ModelGenerator) -> None:
    x = gen.make_tensor(gen.sample_shape())
    if x.quantization:
        x.quantization = QuantizationParams(x.quantization.scales, [min(x.quantization.zero_point, 100)])
    gen.fill_random(x, (x.quantization.zero_point + 1, get_type_range(gen.type)[1]) if x.quantization else (0.01, 50))
    float_values = dequantize_values(x)
    results = {"SQRT": np.sqrt(float_values), "RSQRT": float_values**-0.5, "LOG": np.abs(np.log(float_values))}[
        gen.operator
    ]
    gen.add_tested_operator([x], gen.make_tensor(x.shape, 0.1 + 1.5 * float(np.quantile(results, 0.9))))


@register_generator("REAL IMAG COMPLEX_ABS", "complex64")
def _generate_complex_to_float(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape())
    gen.add_tested_operator([x], Tensor(x.shape, "float32"))


def _make_logits(gen: ModelGenerator) -> Tensor:
    """Returns an input whose range is often much wider or narrower than usual."""
    return gen.fill_random(
        gen.make_tensor(gen.sample_shape(1, 5), gen.choose(None, gen.sample_log_uniform(0.05, 3000)))
    )


@register_generator("SOFTMAX", "float32 int8 uint8 int16 int8_to_int16 uint8_to_int16 int16_apart")
def _generate_softmax(gen: ModelGenerator) -> None:
    x = _make_logits(gen)
    output = Tensor(x.shape, gen.type, get_unit_quantization(gen.type, signed=False))
    if gen.has_tag("to"):
        output = Tensor(x.shape, "int16", QuantizationParams([1 / 65536], [-32768]))
    gen.add_tested_operator(
        [x], output, make_options("Softmax", beta=gen.choose(1.0, 1.0, gen.sample_log_uniform(0.3, 3)))
    )


@register_generator("SOFTMAX", "int16_overflow")
def _generate_overflowing_softmax(gen: ModelGenerator) -> None:
    # From an input scale of 5, a scaled difference between logits can wrap around in 32 bits.
    x = gen.make_input((gen.sample_int(4, 9), gen.sample_channel_count()))
    x.quantization = QuantizationParams([gen.sample_log_uniform(4, 4000 if gen.large else 100)], [0])
    output = Tensor(x.shape, gen.type, get_unit_quantization(gen.type, signed=False))
    gen.add_tested_operator([x], output, make_options("Softmax", beta=1.0))


@register_generator("SOFTMAX", "float16")
def _generate_float16_softmax(gen: ModelGenerator) -> None:
    # A beta other than 1 bypasses XNNPACK, whose float16 arithmetic would round some outputs differently.
    x = gen.make_input((2, gen.sample_int(2, 9)))
    gen.add_tested_operator([x], make_tensor_like(x), make_options("Softmax", beta=gen.sample_log_uniform(0.3, 0.9)))


@register_generator("SOFTMAX", "int8_pairs uint8_pairs")
def _generate_two_class_softmax(gen: ModelGenerator) -> None:
    x = gen.make_input((gen.sample_int(520, 1100), 2))
    gen.add_tested_operator(
        [x], Tensor(x.shape, gen.type, get_unit_quantization(gen.type, signed=False)), make_options("Softmax", beta=1.0)
    )


@register_generator("SOFTMAX", "float32_narrow int8_narrow")
def _generate_short_row_softmax(gen: ModelGenerator) -> None:
    class_count = gen.sample_int(1, 12) if gen.large else gen.sample_int(3, 12)
    x = gen.make_input((gen.choose(gen.sample_int(32, 100), 2048 // class_count + gen.sample_int(0, 40)), class_count))
    output = Tensor(x.shape, gen.type, get_unit_quantization(gen.type, signed=False))
    gen.add_tested_operator([x], output, make_options("Softmax", beta=gen.choose(1.0, gen.sample_log_uniform(0.3, 3))))


@register_generator("SOFTMAX", "int8_flat uint8_flat")
def _generate_equal_logits_softmax(gen: ModelGenerator) -> None:
    # The reference kernels abort on these inputs, so the outputs come from the optimized kernels.
    x = gen.make_input((1, gen.sample_int(600, 1200)), (7, 7))
    gen.add_tested_operator(
        [x], Tensor(x.shape, gen.type, get_unit_quantization(gen.type, signed=False)), make_options("Softmax", beta=1.0)
    )


@register_generator("LOG_SOFTMAX", "float32 int8 uint8")
def _generate_log_softmax(gen: ModelGenerator) -> None:
    x = _make_logits(gen)
    gen.add_tested_operator(
        [x],
        Tensor(
            x.shape, gen.type, QuantizationParams([16 / 256], [get_type_range(gen.type)[1]]) if x.quantization else None
        ),
    )


@register_generator("L2_NORMALIZATION", "float32 int8 uint8")
def _generate_l2_normalization(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(1, 4))
    if x.quantization and gen.sample_bool(0.3):
        gen.fill_random(x, (x.quantization.zero_point, min(x.quantization.zero_point + 2, get_type_range(gen.type)[1])))
    gen.add_tested_operator(
        [x], Tensor(x.shape, gen.type, get_unit_quantization(gen.type, signed=True)), make_options("L2Norm")
    )


@register_generator("LOCAL_RESPONSE_NORMALIZATION", "float32")
def _generate_local_response_normalization(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(4, 4))
    fields = {
        "bias": gen.sample_log_uniform(0.5, 2),
        "alpha": gen.sample_log_uniform(0.001, 1),
        "beta": gen.choose(0.5, 0.75, 1.0),
    }
    gen.add_tested_operator(
        [x], make_tensor_like(x), make_options("LocalResponseNormalization", radius=gen.sample_int(0, 5), **fields)
    )


def _sample_per_channel_quantization(gen: ModelGenerator, tensor: Tensor) -> QuantizationParams:
    axis = gen.sample_int(0, len(tensor.shape) - 1)
    channel_params = [
        gen.sample_quantization(4, tensor.type) or QuantizationParams([gen.sample_scale(0.5)], [0])
        for _ in range(tensor.shape[axis])
    ]
    return QuantizationParams(
        [quantization.scale for quantization in channel_params],
        [quantization.zero_point for quantization in channel_params],
        axis,
    )


@register_generator("QUANTIZE", "float32_to_int8 float32_to_uint8 float32_to_int16")
@register_generator("QUANTIZE", "float32_perchannel_to_int8 float32_perchannel_to_uint8 float32_perchannel_to_int16")
def _generate_quantize(gen: ModelGenerator) -> None:
    output = Tensor(gen.sample_shape(1), gen.tags[-1], gen.sample_quantization(4, gen.tags[-1]))
    x = gen.make_input(output.shape, (-5, 5))
    if gen.has_tag("perchannel"):
        output.quantization = _sample_per_channel_quantization(gen, output)
    elif output.quantization and gen.sample_bool():
        half_range = int(get_half_range(output.type))
        half_lsb_multiples = gen.sample_values((1, *x.shape), "int32", (-2 * half_range, 2 * half_range)) / 2
        x.input_data = (half_lsb_multiples * output.quantization.scale).astype(np.float32)
    gen.add_tested_operator([x], output)


@register_generator("QUANTIZE", "int8_to_int8 int8_to_uint8 int8_to_int16 int8_to_int32 uint8_to_uint8 uint8_to_int8")
@register_generator(
    "QUANTIZE", "uint8_to_int16 int16_to_int8 int16_to_int16 int16_to_int32 int32_to_int8 int32_to_int16"
)
def _generate_requantize(gen: ModelGenerator) -> None:
    int32_quantization = QuantizationParams([gen.sample_scale(4 / 2**20)], [0])
    x = gen.make_input(gen.sample_shape(), (-(2**20), 2**20) if gen.type == "int32" else None)
    x.quantization = x.quantization or int32_quantization
    max_abs = 4 if gen.type == "int32" else get_magnitude(x) * gen.sample_log_uniform(0.6, 3)
    output = Tensor(x.shape, gen.tags[-1], gen.sample_quantization(max_abs, gen.tags[-1]) or int32_quantization)
    # Converters insert this zero-point shift at the inputs and outputs of a model.
    if {x.type, output.type} == {"int8", "uint8"} and gen.sample_bool(0.3):
        output.quantization = QuantizationParams(
            x.quantization.scales, [x.quantization.zero_point + (128 if x.type == "int8" else -128)]
        )
    gen.add_tested_operator([x], output)


@register_generator(
    "DEQUANTIZE", "int8 uint8 int16 float16 int8_perchannel uint8_perchannel int4 int4_perchannel int2 uint4"
)
def _generate_dequantize(gen: ModelGenerator) -> None:
    is_packed = gen.type in PACKED_BITS
    x = gen.fill_random(gen.make_tensor(gen.sample_shape(1)), is_constant=is_packed)
    if gen.has_tag("perchannel"):
        x.quantization = _sample_per_channel_quantization(gen, x)
    elif is_packed:
        x.quantization = QuantizationParams([gen.sample_scale(0.5)], [gen.sample_int(*get_type_range(gen.type))])
    output = gen.add_tested_operator([x], Tensor(x.shape, "float32"))
    if is_packed:
        add_to_input(gen, output)


@register_generator("QUANTIZE", "float32_to_int4 float32_to_uint4")
def _generate_packed_quantize(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(1))
    packed_type = gen.tags[-1]
    quantized = gen.add_tested_operator(
        [x],
        Tensor(
            x.shape,
            packed_type,
            QuantizationParams([gen.sample_scale(0.4)], [sum(get_type_range(packed_type)) // 2 + gen.sample_int(0, 2)]),
        ),
    )
    gen.graph.add_operator("DEQUANTIZE", [quantized], make_tensor_like(x))  # A .npy file cannot hold packed values.


@register_generator("FAKE_QUANT", "float32")
def _generate_fake_quant(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape())
    fields = {
        "min": gen.choose(0.0, -gen.sample_log_uniform(0.5, 4)),
        "max": gen.sample_log_uniform(0.5, 4),
        "numBits": gen.choose(4, 8, 8, 16),
    }
    gen.add_tested_operator([x], make_tensor_like(x), make_options("FakeQuant", **fields))


def add_to_input(gen: ModelGenerator, tensor: Tensor) -> None:
    """Appends an ADD of the constant-derived float32 `tensor` and a new graph input, because a case needs an input."""
    gen.graph.add_operator(
        "ADD", [tensor, gen.fill_random(make_tensor_like(tensor, ()))], make_tensor_like(tensor), make_options("Add")
    )


_CAST_TYPES = "float32 float16 float64 int8 uint8 int16 uint16 int32 uint32 int64 bool complex64"


@register_generator(
    "CAST", " ".join(f"{name}_plain_to_float32 float32_plain_to_{name}" for name in _CAST_TYPES.split())
)
@register_generator(
    "CAST", "int32_to_int64 int64_to_int32 bool_to_int32 int32_to_bool int32_plain_to_uint8 uint8_plain_to_int32"
)
@register_generator(
    "CAST", "int8_plain_to_int32 int16_plain_to_int32 int32_plain_to_int16 int32_to_uint32 uint32_to_int32"
)
def _generate_cast(gen: ModelGenerator) -> None:
    output_type = gen.tags[-1]
    bounds = None
    if output_type == "bool":
        gen.force_rounding_ties = True
        bounds = (-2, 2)
    elif gen.type in FLOAT_TYPES:
        bounds = (0, 255) if output_type.startswith("u") else (-127, 127)
    x = gen.make_input(gen.sample_shape(), bounds)
    options = make_options("Cast", inDataType=get_type_code(gen.type), outDataType=get_type_code(output_type))
    gen.add_tested_operator([x], Tensor(x.shape, output_type), gen.choose(options, None))


@register_generator("CAST", "int4 int2 bfloat16")
def _generate_constant_cast(gen: ModelGenerator) -> None:
    x = gen.fill_random(Tensor(gen.sample_shape(1), gen.type), is_constant=True)
    add_to_input(gen, gen.add_tested_operator([x], Tensor(x.shape, "float32")))


@register_generator(
    "BITCAST", "float32_to_int32 int32_to_uint32 int32_plain_to_uint8 int16_plain_to_int64 int8_plain_to_uint8"
)
def _generate_bitcast(gen: ModelGenerator) -> None:
    shape = gen.sample_shape(0, 4)
    element_sizes = [np.dtype(name).itemsize for name in (gen.type, gen.tags[-1])]
    common_size = math.lcm(*element_sizes)
    input_shape, output_shape = (
        (*shape, common_size // element_size) if element_size < common_size else shape for element_size in element_sizes
    )
    gen.add_tested_operator([gen.make_input(input_shape)], Tensor(output_shape, gen.tags[-1]))
