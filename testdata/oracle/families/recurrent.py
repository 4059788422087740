"""Recurrent operators, whose state persists between invocations."""

import math

import numpy as np

from oracle.builder import Operator, QuantizationParams, Shape, Tensor, make_options
from oracle.families.weights import make_quantized_weights
from oracle.model_generator import (
    NONE,
    RELU,
    RELU6,
    RELU_N1_TO_1,
    TANH,
    ModelGenerator,
    get_half_range,
    get_magnitude,
    make_constant,
    register_generator,
)

GATE_COUNT = 4  # input, forget, cell, output


def make_weights(gen: ModelGenerator, shape: Shape, max_abs: float) -> Tensor:
    if gen.tags[0] == "float32":
        return gen.fill_random(Tensor(shape, "float32"), (-max_abs, max_abs), is_constant=True)
    return make_quantized_weights(gen, shape, 0, max_abs, per_channel=False)


def make_scaled_constant(
    gen: ModelGenerator, shape: Shape, type_name: str, scale: float, bounds: tuple[float, float]
) -> Tensor:
    """Returns a constant within `bounds`: float32 in a float model, or else `type_name` quantized with `scale`."""
    float_values = gen.sample_values(shape, "float32", bounds)
    if gen.type == "float32":
        return make_constant(float_values)
    return make_constant(np.round(float_values / scale), type_name, QuantizationParams([float(np.float32(scale))], [0]))


def _get_scale(tensor: Tensor | None) -> float:
    return tensor.quantization.scale if tensor and tensor.quantization else 1.0


@register_generator(
    "UNIDIRECTIONAL_SEQUENCE_LSTM", "float32 float32_cifg float32_peephole float32_projection float32_layernorm"
)
@register_generator(
    "UNIDIRECTIONAL_SEQUENCE_LSTM", "float32_cifg_peephole_projection_layernorm float32_activation float32_short"
)
@register_generator(
    "UNIDIRECTIONAL_SEQUENCE_LSTM", "hybrid hybrid_asym hybrid_cifg_asym hybrid_peephole_projection_layernorm"
)
@register_generator("UNIDIRECTIONAL_SEQUENCE_LSTM", "int8 int8_cifg int8_peephole int8_projection int8_layernorm int16")
@register_generator("UNIDIRECTIONAL_SEQUENCE_LSTM", "int8_cifg_peephole_projection_layernorm int8_peephole_projection")
@register_generator("UNIDIRECTIONAL_SEQUENCE_LSTM", "int8_layernorm_arm int8_projection_arm")
@register_generator("UNIDIRECTIONAL_SEQUENCE_LSTM", "float32_diagonal hybrid_diagonal")
@register_generator(
    "LSTM", "float32 float32_cifg_peephole_projection_layernorm hybrid_asym int8 int8_projection_layernorm"
)
def _generate_lstm(gen: ModelGenerator) -> None:
    gen.invocation_count = 2
    batch_size = gen.sample_size(2, 3)
    sequence_length = gen.sample_size(3, 5)
    time_major = gen.sample_bool()
    input_size = gen.sample_size(5, 40)
    cell_count = gen.sample_size(5, 40, minimum=3)
    output_size = gen.sample_size(4, 20) if gen.has_tag("projection") else cell_count
    if gen.type == "int8" and gen.has_tag("peephole"):
        output_size = min(output_size, cell_count)  # Otherwise TFLite's peephole kernels overrun their buffers.
    x = gen.fill_random(gen.make_tensor(get_input_shape(gen, batch_size, sequence_length, input_size, time_major), 3))
    hidden_quantization = gen.sample_quantization(1.2)
    output = Tensor(
        (*x.shape[:-1], output_size),
        gen.type,
        gen.sample_quantization(2) if gen.has_tag("projection") else hidden_quantization,
    )
    cell_quantization = QuantizationParams([2.0 ** -gen.sample_int(9, 15)], [0]) if x.quantization else None
    states = [
        Tensor((batch_size, output_size), gen.type, output.quantization, variable=True),
        Tensor((batch_size, cell_count), "int16" if x.quantization else "float32", cell_quantization, variable=True),
    ]
    has_gate = [gate > 0 or not gen.has_tag("cifg") for gate in range(GATE_COUNT)]
    input_weights = [
        make_weights(gen, (cell_count, input_size), 1.5 / math.sqrt(input_size)) if gate else None for gate in has_gate
    ]
    recurrent_weights = [
        make_weights(gen, (cell_count, output_size), 1.5 / math.sqrt(output_size)) if gate else None
        for gate in has_gate
    ]
    if gen.has_tag("diagonal"):
        recurrent_weights = [make_scaled_constant(gen, (cell_count,), "float32", 1, (-1, 1)) for _ in has_gate]
    peepholes = [
        _make_peephole_weights(gen, cell_count) if gen.has_tag("peephole") and has_gate[gate] else None
        for gate in (0, 1, 3)
    ]
    norm_weights = [
        make_scaled_constant(gen, (cell_count,), "int16", 2**-14, (0.3, 1.5))
        if gate and gen.has_tag("layernorm")
        else None
        for gate in has_gate
    ]
    biases = [
        weights
        and make_scaled_constant(
            gen,
            (cell_count,),
            _get_bias_type(gen),
            _get_scale(norm) / 1024 if norm else _get_scale(x) * _get_scale(weights),
            (-1, 1),
        )
        for weights, norm in zip(input_weights, norm_weights, strict=True)
    ]
    projection: list[Tensor | None] = [None, None]
    if gen.has_tag("projection"):
        projection[0] = make_weights(gen, (output_size, cell_count), 3 / math.sqrt(cell_count))
        if gen.sample_bool():
            projection[1] = make_scaled_constant(
                gen,
                (output_size,),
                "int32",
                _get_scale(projection[0]) * (hidden_quantization.scale if hidden_quantization else 1),
                (-0.5, 0.5),
            )
    options_name = "LSTM"
    sequence_options = {}
    if gen.operator != options_name:
        options_name = "UnidirectionalSequenceLSTM"
        sequence_options = {"timeMajor": time_major, "diagonalRecurrentTensors": gen.has_tag("diagonal")}
    options = make_options(
        options_name,
        fusedActivationFunction=gen.choose(RELU, RELU6, RELU_N1_TO_1) if gen.has_tag("activation") else TANH,
        cellClip=gen.choose(0.0, 10.0, 0.7),
        projClip=gen.choose(0.0, 0.8) if gen.has_tag("projection") else 0.0,
        asymmetricQuantizeInputs=gen.has_tag("asym"),
        **sequence_options,
    )
    inputs = [x, *input_weights, *recurrent_weights, *peepholes, *biases, *projection, *states, *norm_weights]
    if gen.has_tag("short"):  # The legacy 20-input signature has no layer normalization inputs.
        del inputs[-GATE_COUNT:]
    intermediates = []
    if x.quantization:
        intermediates = [
            Tensor((0,), "int16", QuantizationParams([gen.sample_scale(2**-12)], [0])) for _ in range(GATE_COUNT)
        ]
        intermediates.append(Tensor((0,), gen.type, hidden_quantization))
    gen.graph.operators.append(Operator(gen.operator, inputs, [output], options, intermediates))


def get_input_shape(
    gen: ModelGenerator, batch_size: int, sequence_length: int, input_size: int, time_major: bool
) -> Shape:
    if "SEQUENCE" not in gen.operator:
        return (batch_size, input_size)
    return (sequence_length, batch_size, input_size) if time_major else (batch_size, sequence_length, input_size)


def _get_bias_type(gen: ModelGenerator) -> str:
    return "int64" if gen.type == "int16" else "int32"


def _make_peephole_weights(gen: ModelGenerator, cell_count: int) -> Tensor:
    if gen.type == "float32":
        return make_weights(gen, (cell_count,), 0.5)
    return make_scaled_constant(gen, (cell_count,), "int16", 2**-15, (-0.5, 0.5))


@register_generator("RNN", "float32 hybrid hybrid_asym")
@register_generator("UNIDIRECTIONAL_SEQUENCE_RNN", "float32 hybrid hybrid_asym")
def _generate_rnn(gen: ModelGenerator) -> None:
    gen.invocation_count = 3
    batch_size = gen.sample_size(2, 3)
    input_size = gen.sample_size(5, 40)
    unit_count = gen.sample_size(5, 40)
    time_major = gen.sample_bool()
    x = gen.fill_random(
        gen.make_tensor(get_input_shape(gen, batch_size, gen.sample_size(3, 12), input_size, time_major), 3)
    )
    weights = [
        make_weights(gen, (unit_count, column_count), 1 / math.sqrt(column_count))
        for column_count in (input_size, unit_count)
    ]
    options_name, sequence_options = (
        ("RNN", {}) if gen.operator == "RNN" else ("SequenceRNN", {"timeMajor": time_major})
    )
    activation = gen.choose(NONE, RELU, RELU6, TANH, TANH)
    gen.add_tested_operator(
        [
            x,
            *weights,
            make_scaled_constant(gen, (unit_count,), "float32", 1, (-1, 1)),
            Tensor((batch_size, unit_count), "float32", variable=True),
        ],
        Tensor((*x.shape[:-1], unit_count), "float32"),
        make_options(
            options_name,
            fusedActivationFunction=activation,
            asymmetricQuantizeInputs=gen.has_tag("asym"),
            **sequence_options,
        ),
    )


@register_generator("SVDF", "float32 hybrid hybrid_asym int8 int8_state8 int8_apart")
def _generate_svdf(gen: ModelGenerator) -> None:
    gen.invocation_count = 4
    batch_size = gen.sample_size(2, 3)
    input_size = gen.sample_size(6, 70)
    unit_count = gen.sample_size(3, 30)
    rank = gen.sample_size(2, 3)
    memory_size = gen.sample_size(3, 20)
    x = gen.fill_random(gen.make_tensor((batch_size, input_size), 3))
    feature_weights = make_weights(gen, (unit_count * rank, input_size), 1 / math.sqrt(input_size))
    state = Tensor((batch_size, memory_size * unit_count * rank), "float32", variable=True)
    if x.quantization and not gen.has_tag("state8"):
        time_weights = make_scaled_constant(gen, (unit_count * rank, memory_size), "int16", 2**-10, (-1, 1))
        state.type = "int16"
        state.quantization = QuantizationParams([gen.sample_scale(2 * get_magnitude(x) / get_half_range("int16"))], [0])
    else:
        time_weights = make_weights(gen, (unit_count * rank, memory_size), 1)
    if gen.has_tag("state8"):
        state.type = "int8"
        state.quantization = gen.sample_quantization(get_magnitude(x))
    bias = make_scaled_constant(gen, (unit_count,), "int32", _get_scale(state) * _get_scale(time_weights), (-1, 1))
    activation = RELU if x.quantization else gen.choose(NONE, RELU, RELU6, TANH)
    options = make_options(
        "SVDF", rank=rank, fusedActivationFunction=activation, asymmetricQuantizeInputs=gen.has_tag("asym")
    )
    gen.add_tested_operator(
        [x, feature_weights, time_weights, bias if gen.has_tag("state8") else gen.choose(bias, bias, None), state],
        gen.make_tensor((batch_size, unit_count), 3 * math.sqrt(rank)),
        options,
    )
