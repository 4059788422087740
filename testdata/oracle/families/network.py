"""Small multi-operator networks with the patterns that the graph optimizer fuses, constant-folds and aliases."""

import math
from collections.abc import Callable

from oracle.builder import Tensor, make_options
from oracle.families.binary import add_arithmetic
from oracle.families.convolution import add_conv, add_depthwise
from oracle.families.layout import add_pad
from oracle.families.matmul import add_fully_connected
from oracle.families.reduce import add_pool
from oracle.families.unary import add_activation
from oracle.families.window import SAME, VALID, Window, sample_window
from oracle.model_generator import ModelGenerator, get_magnitude, make_tensor_like, register_generator

_MAX_ELEMENT_COUNT = 40_000


def _sample_fitting_window(gen: ModelGenerator, x: Tensor, dilated: bool = True) -> Window:
    window = sample_window(gen, dilated=dilated)
    if any(extent > size for extent, size in zip(window.get_effective_sizes(), x.shape[1:3], strict=True)):
        window.padding = SAME
    return window


def _make_same_window(kernel_size: int) -> Window:
    return Window(SAME, [kernel_size, kernel_size], [1, 1], [1, 1])


def _sample_channel_count(gen: ModelGenerator) -> int:
    return gen.choose(gen.sample_size(4, 40, minimum=2), 8 * gen.sample_size(1, 6))


def _add_random_conv(gen: ModelGenerator, x: Tensor) -> Tensor:
    return add_conv(gen, x, _sample_fitting_window(gen, x), _sample_channel_count(gen))


def _add_random_depthwise(gen: ModelGenerator, x: Tensor) -> Tensor:
    return add_depthwise(gen, x, _sample_fitting_window(gen, x), gen.choose(1, 1, 1, 2))


def _add_pad_and_consumer(gen: ModelGenerator, x: Tensor) -> Tensor:
    paddings = [[gen.sample_int(0, 2), gen.sample_int(1, 2)] for _ in range(2)]
    x = add_pad(gen, gen.choose("PAD", "PAD", "PAD", "PADV2"), x, [[0, 0], *paddings, [0, gen.choose(0, 0, 0, 1)]])
    window = _sample_fitting_window(gen, x, dilated=False)
    if max(window.sizes) <= min(x.shape[1:3]) and gen.sample_bool(0.8):
        window.padding = VALID
    consumer = gen.choose("conv", "depthwise", "conv", "depthwise", "MAX_POOL_2D", "AVERAGE_POOL_2D")
    if consumer == "conv":
        return add_conv(gen, x, window, _sample_channel_count(gen))
    return add_depthwise(gen, x, window, 1) if consumer == "depthwise" else add_pool(gen, consumer, x, window)


def _add_residual_block(gen: ModelGenerator, x: Tensor) -> Tensor:
    branch = x
    if gen.sample_bool():
        branch = add_depthwise(
            gen, add_conv(gen, x, _make_same_window(1), _sample_channel_count(gen)), _make_same_window(3), 1
        )
    branch = add_conv(gen, branch, _make_same_window(gen.choose(1, 1, 3)), x.shape[3])
    a, b = gen.choose((x, branch), (branch, x))
    return add_arithmetic(gen, "ADD", a, b, 0.7 * (get_magnitude(a) + get_magnitude(b)))


def _add_gated_block(gen: ModelGenerator, x: Tensor) -> Tensor:
    """Appends a swish or squeeze-and-excitation block."""
    gate = x
    if gen.sample_bool():
        gate = add_pool(gen, "AVERAGE_POOL_2D", x, Window(VALID, list(x.shape[1:3]), [1, 1], [1, 1]))
        gate = add_conv(gen, gate, _make_same_window(1), x.shape[3])
    return add_arithmetic(gen, "MUL", x, add_activation(gen, "LOGISTIC", gate), get_magnitude(x))


def _add_constant_arithmetic(gen: ModelGenerator, x: Tensor) -> Tensor:
    operand = gen.fill_random(
        gen.make_tensor(gen.choose((), x.shape[3:]), 1), None if x.quantization else (-1, 1), is_constant=True
    )
    return add_arithmetic(gen, gen.choose("ADD", "SUB", "MUL"), x, operand, get_magnitude(x) + 0.5)


def _add_activations(gen: ModelGenerator, x: Tensor) -> Tensor:
    for _ in range(gen.sample_int(1, 2)):
        type_specific_activation = "RELU" if gen.type == "int16" else "HARD_SWISH"
        x = add_activation(
            gen, gen.choose("RELU", "RELU6", "LOGISTIC", "TANH", "LEAKY_RELU", type_specific_activation), x
        )
    return x


def _add_requantization(gen: ModelGenerator, x: Tensor) -> Tensor:
    max_abs = get_magnitude(x)
    if gen.type == "float32":
        return x
    if gen.sample_bool(0.3):
        x = gen.graph.add_operator("DEQUANTIZE", [x], Tensor(x.shape, "float32"))
    return gen.graph.add_operator("QUANTIZE", [x], gen.make_tensor(x.shape, max_abs))


def _add_random_pool(gen: ModelGenerator, x: Tensor) -> Tensor:
    return add_pool(gen, gen.choose("MAX_POOL_2D", "AVERAGE_POOL_2D"), x, _sample_fitting_window(gen, x, dilated=False))


def _add_layout_operators(gen: ModelGenerator, x: Tensor) -> Tensor:
    for _ in range(gen.sample_int(1, 2)):
        permutation = gen.choose((0, 2, 1, 3), (0, 3, 1, 2), (0, 2, 3, 1))
        shape = [x.shape[axis] for axis in permutation]
        operator, operand = gen.choose(("TRANSPOSE", list(permutation)), ("RESHAPE", shape))
        x = gen.graph.add_operator(operator, [x, gen.make_indices(operand)], make_tensor_like(x, shape))
    return x


def _add_concatenated_branch(gen: ModelGenerator, x: Tensor) -> Tensor:
    axis = gen.choose(3, 3, 1)
    branch = add_conv(
        gen, x, _make_same_window(gen.choose(1, 3)), _sample_channel_count(gen) if axis == 3 else x.shape[3]
    )
    if x.quantization:
        branch = gen.graph.add_operator("QUANTIZE", [branch], make_tensor_like(x, branch.shape))
    shape = list(x.shape)
    shape[axis] += branch.shape[axis]
    inputs = gen.choose([x, branch], [branch, x])
    return gen.graph.add_operator(
        "CONCATENATION", inputs, make_tensor_like(x, shape), make_options("Concatenation", axis=axis)
    )


_BLOCK_BUILDERS: list[Callable[[ModelGenerator, Tensor], Tensor]] = [
    *(_add_random_conv, _add_random_depthwise, _add_pad_and_consumer, _add_residual_block) * 2,
    *(
        _add_gated_block,
        _add_constant_arithmetic,
        _add_activations,
        _add_requantization,
        _add_random_pool,
        _add_layout_operators,
        _add_concatenated_branch,
    ),
]


@register_generator("GRAPH", "float32 int8 int8_perchannel uint8 int16_bias64")
@register_generator(
    "GRAPH", "float32_taps int8_perchannel_taps uint8_taps int8_perchannel_deep int8_perchannel_classifier"
)
def _generate_network(gen: ModelGenerator) -> None:
    x = gen.make_input(
        (
            gen.choose(1, 1, 1, 2),
            gen.sample_size(6, 24, minimum=4),
            gen.sample_size(6, 24, minimum=4),
            gen.choose(1, 3, _sample_channel_count(gen)),
        )
    )
    for _ in range(gen.sample_size(3, 5, minimum=2) * (2 if gen.has_tag("deep") else 1)):
        x = (_add_random_pool if math.prod(x.shape) > _MAX_ELEMENT_COUNT else gen.choose(*_BLOCK_BUILDERS))(gen, x)
    if gen.has_tag("classifier") or not gen.graph.operators:
        x = add_fully_connected(gen, x, math.prod(x.shape[1:]), gen.sample_size(5, 40))
    # An intermediate tensor that is also a graph output must not be removed by fusion.
    if gen.has_tag("taps"):
        intermediates = [operator.outputs[0] for operator in gen.graph.operators[:-1]]
        gen.graph.outputs = [x, *(tensor for tensor in intermediates if gen.sample_bool(0.3))]
