"""The operators and quantization schemes that only Circle has."""

import numpy as np

from oracle.builder import CircleOptions, QuantizationParams, Tensor, make_options
from oracle.model_generator import ModelGenerator, make_tensor_like, register_generator


def _make_float_constant(gen: ModelGenerator, *shape: int, bound: float = 1) -> Tensor:
    return gen.fill_random(Tensor(shape, "float32"), (-bound, bound), is_constant=True)


def _make_channel_parameter(gen: ModelGenerator, channel_count: int) -> Tensor:
    return _make_float_constant(gen, gen.choose(channel_count, channel_count, 1))


@register_generator("INSTANCE_NORM", "float32_circle float32_circle_rank3")
def _generate_instance_norm(gen: ModelGenerator) -> None:
    rank = 3 if gen.has_tag("rank3") else 4
    x = gen.make_input([gen.sample_size(3, 12, minimum=2) for _ in range(rank)])
    channel_count = x.shape[1 if rank == 3 else 3]
    parameters = [_make_channel_parameter(gen, channel_count) for _ in range(2)]
    options = CircleOptions(254, [("Float32", gen.choose(1e-5, 0.1)), ("Int8", gen.sample_activation())])
    gen.add_tested_operator([x, *parameters], make_tensor_like(x), options)


@register_generator("RMS_NORM", "float32_circle")
def _generate_rms_norm(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(3, 4))
    options = CircleOptions(250, [("Float32", gen.choose(1e-6, 0.1))])
    gen.add_tested_operator([x, _make_channel_parameter(gen, x.shape[-1])], make_tensor_like(x), options)


@register_generator("ROPE", "float32_circle")
def _generate_rope(gen: ModelGenerator) -> None:
    x = gen.make_input((1, gen.sample_size(2, 4), gen.sample_size(3, 9), 2 * gen.sample_channel_count(5)))
    tables = [gen.make_input((1, 1, 1, x.shape[3]), (-1, 1)) for _ in range(2)]
    gen.add_tested_operator([x, *tables], make_tensor_like(x), CircleOptions(249, [("Int32", 0)]))


@register_generator("GRU", "float32_circle float32_circle_nobias")
def _generate_gru(gen: ModelGenerator) -> None:
    x = gen.make_input((gen.sample_size(4, 20), 1, gen.sample_channel_count(5)))
    unit_count = gen.sample_size(4, 40, minimum=2)
    inputs: list[Tensor | None] = [x]
    for depth in (x.shape[2], unit_count):
        inputs.append(_make_float_constant(gen, 3 * unit_count, depth, bound=depth**-0.5))
        inputs.append(None if gen.has_tag("nobias") else _make_float_constant(gen, 3 * unit_count))
    state = _make_float_constant(gen, 1, unit_count)
    gen.add_tested_operator([*inputs, state], make_tensor_like(state), CircleOptions(251, []))


@register_generator("SOFTMAX", "uint8_circle")
def _generate_softmax(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(2, 4))
    output = Tensor(x.shape, "uint8", QuantizationParams([float(np.float32(1 / 255))], [0]))
    gen.add_tested_operator([x], output, make_options("Softmax", beta=1.0))
