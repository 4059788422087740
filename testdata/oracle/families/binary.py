"""Elementwise operators of two or more operands, with broadcasting."""

import math

import numpy as np

from oracle.builder import QuantizationParams, Shape, Tensor, make_options
from oracle.model_generator import (
    FLOAT_TYPES,
    NONE,
    ModelGenerator,
    dequantize_values,
    get_magnitude,
    make_tensor_like,
    register_generator,
)

_OVERFLOW_FREE_BOUNDS = {
    "int16": (-180, 180),
    "int32": (-20_000, 20_000),
    "uint32": (0, 60_000),
    "int64": (-(2**31), 2**31),
}


def _sample_operand_shapes(gen: ModelGenerator, max_rank: int = 6) -> tuple[Shape, Shape]:
    shape = gen.sample_shape(5) if gen.has_tag("highrank") else gen.sample_shape(0, max_rank)
    if gen.sample_bool(0.35) and not gen.has_tag("highrank"):
        return shape, shape
    broadcast_shape = gen.sample_broadcastable_shape(shape)
    return gen.choose(
        (shape, broadcast_shape),
        (broadcast_shape, shape),
        (broadcast_shape, gen.sample_broadcastable_shape(shape)),
        (shape, gen.choose((), shape[-1:])),
    )


def _make_operands(
    gen: ModelGenerator, max_rank: int = 6, same_scale: bool = False, may_overflow: bool = True
) -> tuple[Tensor, Tensor]:
    shape_a, shape_b = _sample_operand_shapes(gen, max_rank)
    a = gen.make_tensor(shape_a)
    b = (
        make_tensor_like(a, shape_b)
        if same_scale
        else gen.make_tensor(shape_b, get_magnitude(a) * gen.sample_log_uniform(0.2, 5))
    )
    bounds = _OVERFLOW_FREE_BOUNDS.get(gen.type) if may_overflow and not a.quantization else None
    constant_operand = None if gen.has_tag("empty") else gen.choose(None, None, a, b)
    return gen.fill_random(a, bounds, constant_operand is a), gen.fill_random(b, bounds, constant_operand is b)


def _make_output(gen: ModelGenerator, a: Tensor, b: Tensor, max_abs: float | None = None) -> Tensor:
    return gen.make_tensor(np.broadcast_shapes(a.shape, b.shape), max_abs)


def _replace_near_zero(tensor: Tensor, min_distance: int = 1) -> None:
    """Replaces the values of `tensor` that are within `min_distance` LSB of the zero point, exclusive."""
    values = tensor.data if tensor.input_data is None else tensor.input_data
    assert values is not None
    zero_point = tensor.quantization.zero_point if tensor.quantization else 0
    values[np.abs(values.astype(np.float64) - zero_point) < min_distance] = (
        zero_point - min_distance if zero_point > 64 else zero_point + min_distance
    )


def add_arithmetic(gen: ModelGenerator, operator: str, a: Tensor, b: Tensor, max_abs: float) -> Tensor:
    """Appends an ADD, SUB, MUL or DIV whose output quantization covers about ±max_abs."""
    output = _make_output(gen, a, b, max_abs)
    options = make_options(
        operator.title(),
        fusedActivationFunction=gen.sample_activation() if gen.type in FLOAT_TYPES or a.quantization else NONE,
    )
    if gen.type in ("int32", "int64") and gen.sample_bool(0.3):
        options.fusedActivationFunction = gen.sample_activation()
    if operator in ("ADD", "SUB"):
        options.potScaleInt16 = False
    return gen.graph.add_operator(operator, [a, b], output, options)


@register_generator("ADD SUB MUL", "float32 int8 uint8 int16 int32 int64 float32_highrank int8_highrank float32_empty")
@register_generator("ADD MUL", "float16 int16_plain")
@register_generator("MUL", "uint32 complex64 int16_apart")
def _generate_arithmetic(gen: ModelGenerator) -> None:
    a, b = _make_operands(gen)
    max_abs = get_magnitude(a) * get_magnitude(b) if gen.operator == "MUL" else get_magnitude(a) + get_magnitude(b)
    add_arithmetic(gen, gen.operator, a, b, max_abs * gen.sample_log_uniform(0.7, 1.5))


@register_generator("ADD SUB MUL", "int8_lopsided uint8_lopsided")
def _generate_extreme_scale_ratio(gen: ModelGenerator) -> None:
    """Uses a ratio of input scales that XNNPACK does not support, so LiteRT runs its optimized kernel."""
    shape_a, shape_b = _sample_operand_shapes(gen)
    a = gen.make_input(shape_a)
    b = gen.fill_random(gen.make_tensor(shape_b, gen.sample_log_uniform(1e-5, 1e-3)))
    max_abs = get_magnitude(a) * (1000 * get_magnitude(b) if gen.operator == "MUL" else 1)
    add_arithmetic(gen, gen.operator, *gen.choose((a, b), (b, a)), max_abs)


@register_generator("ADD", "int8_ties_simd uint8_ties_simd int8_ties_rows_simd uint8_ties_rows_simd")
@register_generator("MUL", "int8_ties uint8_ties")
def _generate_rounding_ties(gen: ModelGenerator) -> None:
    """Uses scales with small integer ratios, which put many results at or next to a rounding tie."""
    unit = gen.choose(0.01, 0.003, 0.007)
    if gen.operator == "MUL":
        scales = [unit, gen.choose(0.5, 0.3, 0.25), unit * gen.choose(6, 10, 20)]
    else:
        scales = [unit * gen.choose(1, 3, 5), unit * gen.choose(7, 9, 13), unit * gen.choose(6, 10, 14)]
    shapes = _sample_operand_shapes(gen)
    if gen.has_tag("rows") or not gen.large:  # rows that end with a partial vector
        shape = (gen.sample_size(3, 20, minimum=3), gen.sample_int(17, 31))
        shapes = (shape, gen.choose(shape[1:], (shape[0], 1)))
    a, b, output = (gen.make_tensor(shape) for shape in (*shapes, np.broadcast_shapes(*shapes)))
    for tensor, scale in zip((a, b, output), scales, strict=True):
        assert tensor.quantization
        tensor.quantization = QuantizationParams([float(np.float32(scale))], tensor.quantization.zero_points)
    operands = [gen.fill_random(a, is_constant=gen.sample_bool(0.3)), gen.fill_random(b)]
    gen.add_tested_operator(gen.choose(operands, operands[::-1]), output, make_options(gen.operator.title()))


@register_generator("ADD SUB", "int16_pot")
def _generate_power_of_two_scales(gen: ModelGenerator) -> None:
    scale = 2.0 ** -gen.sample_int(10, 15)
    shape = gen.sample_shape(0, 4)
    scales = gen.rng.permutation([scale, scale / 2 ** gen.sample_int(0, 4)])
    a, b = (
        gen.fill_random(Tensor(shape, "int16", QuantizationParams([float(input_scale)], [0]))) for input_scale in scales
    )
    options = make_options(gen.operator.title(), fusedActivationFunction=gen.sample_activation(), potScaleInt16=True)
    gen.add_tested_operator([a, b], Tensor(shape, "int16", QuantizationParams([scale], [0])), options)


@register_generator("DIV", "float32 int32 uint8 int8 int16 uint8_apart")
def _generate_div(gen: ModelGenerator) -> None:
    a, b = _make_operands(gen, max_rank=5)
    _replace_near_zero(b)
    output = add_arithmetic(gen, "DIV", a, b, 3 * get_magnitude(a) / float(np.median(np.abs(dequantize_values(b)))))
    if a.quantization and output.quantization:  # TFLite's shift overflows for a quotient below 0.5 LSB.
        max_divisor = float(np.abs(dequantize_values(b)).max())
        output.quantization = QuantizationParams(
            [min(output.quantization.scale, 60 * a.quantization.scale / max_divisor)], output.quantization.zero_points
        )
        _replace_near_zero(a, 1 + math.ceil(output.quantization.scale * max_divisor / a.quantization.scale))


@register_generator("FLOOR_DIV FLOOR_MOD", "float32 int32 int16_plain int8_plain")
@register_generator("FLOOR_MOD", "int64")
def _generate_floor_div_mod(gen: ModelGenerator) -> None:
    shape_a, shape_b = _sample_operand_shapes(gen, 4)
    a = gen.make_input(shape_a, _OVERFLOW_FREE_BOUNDS.get(gen.type, (-127, 127)))
    b = gen.make_input(shape_b, (-9, 9))
    _replace_near_zero(b)
    gen.add_tested_operator([a, b], _make_output(gen, a, b))


@register_generator("SQUARED_DIFFERENCE", "float32 int32 int8 int16")
def _generate_squared_difference(gen: ModelGenerator) -> None:
    a, b = _make_operands(gen)
    gen.add_tested_operator([a, b], _make_output(gen, a, b, (get_magnitude(a) + get_magnitude(b)) ** 2))


@register_generator("MAXIMUM MINIMUM", "float32 float16 int8 uint8 int16 int32 int64")
@register_generator("LOGICAL_AND LOGICAL_OR", "bool")
@register_generator("ATAN2", "float32 float64")
def _generate_same_scale(gen: ModelGenerator) -> None:
    a, b = _make_operands(gen, 4 if gen.type == "bool" else 5, same_scale=True, may_overflow=False)
    if gen.operator == "ATAN2":
        a, b = gen.make_input(a.shape), gen.make_input(a.shape)
    gen.add_tested_operator([a, b], make_tensor_like(a, np.broadcast_shapes(a.shape, b.shape)))


@register_generator("POW", "float32 int32")
def _generate_pow(gen: ModelGenerator) -> None:
    shape_a, shape_b = _sample_operand_shapes(gen, 4)
    if gen.type == "int32":
        a = gen.make_input(shape_a, (-9, 9))
        b = gen.make_input(shape_b, (0, 9))
    elif gen.sample_bool():
        a = gen.make_input(shape_a, (0.1, 5))
        b = gen.make_input(shape_b, (-3, 3))
    else:
        a = gen.make_input(shape_a)
        b = gen.make_fixed_input(gen.sample_values(shape_b, "int32", (0, 4)).astype(np.float32))
    gen.add_tested_operator([a, b], _make_output(gen, a, b))


@register_generator(
    "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", "float32 float16 int8 uint8 int16 int32 int64"
)
@register_generator("EQUAL NOT_EQUAL", "bool")
def _generate_comparison(gen: ModelGenerator) -> None:
    a, b = _make_operands(gen, 4, same_scale=gen.sample_bool())
    for tensor in (a, b):
        if tensor.quantization and tensor.quantization.scale >= 1:
            tensor.quantization = QuantizationParams(
                [0.5], tensor.quantization.zero_points
            )  # TFLite aborts on a scale of 1 or more.
    if gen.sample_bool(0.7):  # few distinct values, so that some are equal
        bounds = (0, 3) if gen.type == "uint8" else (-2, 2)
        a.data = b.data = None
        for tensor in (a, b):
            tensor.input_data = gen.sample_values((1, *tensor.shape), "int32", bounds).astype(gen.type)
    gen.add_tested_operator([a, b], Tensor(np.broadcast_shapes(a.shape, b.shape), "bool"))


@register_generator("SELECT SELECT_V2", "float32 int8 uint8 int16 int32 int64 uint32 bool")
def _generate_select(gen: ModelGenerator) -> None:
    shape = gen.sample_shape(0, 5)
    if gen.operator == "SELECT":
        shapes = [gen.choose(shape, shape, shape[:1], ()), shape, shape]
    else:
        shapes = [shape] * 3 if gen.sample_bool(0.3) else [gen.sample_broadcastable_shape(shape) for _ in range(3)]
    a = gen.make_input(shapes[1])
    b = gen.fill_random(make_tensor_like(a, shapes[2]), is_constant=gen.sample_bool(0.3))
    output_shape = shape if gen.operator == "SELECT" else np.broadcast_shapes(*shapes)
    gen.add_tested_operator([gen.fill_random(Tensor(shapes[0], "bool")), a, b], make_tensor_like(a, output_shape))


@register_generator("PRELU", "float32 int8 uint8 int16_by_int8")
def _generate_prelu(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(1, 4))
    alpha_type = gen.tags[-1]
    alpha = Tensor(
        gen.choose(x.shape[-1:], gen.sample_broadcastable_shape(x.shape)),
        alpha_type,
        gen.sample_quantization(0.7, alpha_type),
    )
    gen.add_tested_operator(
        [x, gen.fill_random(alpha, is_constant=gen.sample_bool(0.8))], gen.make_tensor(x.shape, get_magnitude(x))
    )


@register_generator("ADD_N", "float32 int32 int8_centred")
def _generate_add_n(gen: ModelGenerator) -> None:
    first_input = gen.make_input(gen.sample_shape(), _OVERFLOW_FREE_BOUNDS.get(gen.type))
    inputs = [first_input] + [
        gen.fill_random(make_tensor_like(first_input), _OVERFLOW_FREE_BOUNDS.get(gen.type))
        for _ in range(gen.sample_int(1, 3))
    ]
    gen.add_tested_operator(inputs, gen.make_tensor(first_input.shape, get_magnitude(first_input) * len(inputs)))


@register_generator("BITWISE_XOR RIGHT_SHIFT", "int8_plain uint8_plain int16_plain uint16 int32 uint32")
def _generate_bitwise(gen: ModelGenerator) -> None:
    shape_a, shape_b = _sample_operand_shapes(gen, 4)
    shift_bounds = (0 if gen.type.startswith("u") else -2, 35) if gen.operator == "RIGHT_SHIFT" else None
    a = gen.make_input(shape_a)
    b = gen.make_input(shape_b, shift_bounds)
    gen.add_tested_operator([a, b], _make_output(gen, a, b))
