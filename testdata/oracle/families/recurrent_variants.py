"""The bidirectional recurrent operators, and the kernels of LSTM other than the full one with 16-bit gates."""

import math

from oracle.builder import Operator, QuantizationParams, Shape, Tensor, make_options
from oracle.families.recurrent import GATE_COUNT, get_input_shape, make_scaled_constant, make_weights
from oracle.model_generator import NONE, RELU, RELU6, TANH, ModelGenerator, make_tensor_like, register_generator

_BASIC_KERNEL = 1
_Operands = list[Tensor | None]


def _make_gate_weights(gen: ModelGenerator, row_count: int, column_count: int) -> _Operands:
    """Returns a matrix for each gate, with None for the input gate if the gates are coupled."""
    return [
        make_weights(gen, (row_count, column_count), 1.5 / math.sqrt(column_count))
        if gate or not gen.has_tag("cifg")
        else None
        for gate in range(GATE_COUNT)
    ]


def _make_bias(gen: ModelGenerator, size: int, scale: float = 1) -> Tensor:
    return make_scaled_constant(gen, (size,), "int32", scale, (-1, 1))


def _sample_state_sizes(gen: ModelGenerator) -> Shape:
    """Returns the sizes of the cell state and of the hidden state."""
    cell_count = gen.sample_size(5, 40, minimum=2)
    return cell_count, gen.sample_size(4, 20) if gen.has_tag("projection") else cell_count


class _Direction:
    """The operands of one direction of a bidirectional operator."""

    def __init__(self, gen: ModelGenerator, batch_size: int, input_sizes: Shape, state_sizes: Shape) -> None:
        input_size, auxiliary_size = input_sizes
        cell_count, self.output_size = state_sizes
        self.states: _Operands = [Tensor((batch_size, self.output_size), "float32", variable=True)]
        input_weights, recurrent_weights, auxiliary_weights = (
            _make_gate_weights(gen, cell_count, size) for size in (input_size, self.output_size, auxiliary_size)
        )
        self.auxiliary_weights = auxiliary_weights if gen.has_tag("auxiliary") else [None] * GATE_COUNT
        if gen.operator.endswith("RNN"):
            self.weights = [input_weights[0], recurrent_weights[0], _make_bias(gen, cell_count), *self.states]
            self.states = []
            del self.auxiliary_weights[1:]
            return
        self.states.append(Tensor((batch_size, cell_count), "float32", variable=True))
        peepholes = [
            make_weights(gen, (cell_count,), 0.5) if gen.has_tag("peephole") and input_weights[gate] else None
            for gate in (0, 1, 3)
        ]
        biases = [weights and _make_bias(gen, cell_count) for weights in input_weights]
        projection: _Operands = [None, None]
        if gen.has_tag("projection"):
            projection = [make_weights(gen, (self.output_size, cell_count), 0.5), _make_bias(gen, self.output_size)]
        self.weights = [*input_weights, *recurrent_weights, *peepholes, *biases, *projection]


_BIDIRECTIONAL_VARIANTS = "float32 float32_merged float32_auxiliary float32_stacked hybrid hybrid_asym_auxiliary_merged"


@register_generator("BIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_LSTM", _BIDIRECTIONAL_VARIANTS)
@register_generator("BIDIRECTIONAL_SEQUENCE_LSTM", "float32_cifg_peephole_projection_auxiliary hybrid_projection")
def _generate_bidirectional(gen: ModelGenerator) -> None:
    """The second input has weights in an `auxiliary` variant, and feeds the backward direction in a `stacked` one."""
    gen.invocation_count = 2
    is_rnn = gen.operator.endswith("RNN")
    batch_size = gen.sample_size(2, 3)
    time_major = gen.sample_bool()
    x = gen.make_input(get_input_shape(gen, batch_size, gen.sample_size(3, 20), gen.sample_size(5, 40), time_major))
    allows_other_size = gen.has_tag("auxiliary") and (not is_rnn or gen.sample_bool(0.3))  # see known_bugs.py
    auxiliary = gen.make_input((*x.shape[:2], gen.sample_size(5, 40) if allows_other_size else x.shape[2]))
    input_sizes = (x.shape[2], auxiliary.shape[2])
    state_sizes = _sample_state_sizes(gen)
    forward = _Direction(gen, batch_size, input_sizes, state_sizes)
    # TFLite's LSTM needs the same sizes in both directions.
    backward = _Direction(gen, batch_size, input_sizes, _sample_state_sizes(gen) if is_rnn else state_sizes)
    inputs = [x, *forward.weights, *backward.weights, *forward.states, *backward.states]
    inputs.append(auxiliary if gen.has_tag("auxiliary", "stacked") else None)
    inputs += forward.auxiliary_weights + backward.auxiliary_weights
    output_sizes = [forward.output_size, backward.output_size]
    if gen.has_tag("merged"):
        output_sizes = [sum(output_sizes)]
    clips = {} if is_rnn else {"cellClip": gen.choose(0.0, 0.7), "projClip": gen.choose(0.0, 0.8)}
    options = make_options(
        "BidirectionalSequenceRNN" if is_rnn else "BidirectionalSequenceLSTM",
        fusedActivationFunction=gen.choose(NONE, RELU, RELU6, TANH) if is_rnn else TANH,
        mergeOutputs=gen.has_tag("merged"),
        timeMajor=time_major,
        asymmetricQuantizeInputs=gen.has_tag("asym"),
        **clips,
    )
    outputs = [make_tensor_like(x, (*x.shape[:2], size)) for size in output_sizes]
    gen.graph.operators.append(Operator(gen.operator, inputs, outputs, options))


@register_generator("LSTM", "float32_basic float32_basic_variable uint8_basic uint8_basic_variable")
def _generate_basic_lstm(gen: ModelGenerator) -> None:
    """The states are variable tensors in a `variable` variant, and otherwise graph inputs."""
    gen.invocation_count = 3
    batch_size = gen.sample_size(2, 5)
    input_size = gen.sample_size(5, 40)
    cell_count = gen.sample_size(5, 40)
    depth = input_size + cell_count
    is_float = gen.type == "float32"

    def make_activation(width: int, exponent: int = -7) -> Tensor:
        if is_float:
            return Tensor((batch_size, width), "float32")
        type_name, zero_point = ("uint8", 128) if exponent == -7 else ("int16", 0)
        return Tensor((batch_size, width), type_name, QuantizationParams([2.0**exponent], [zero_point]))

    states = [make_activation(cell_count), make_activation(cell_count, -11)]
    for state in states:
        state.variable = gen.has_tag("variable")
        if not state.variable:
            gen.fill_random(state)
    weights = gen.fill_random(gen.make_tensor((4 * cell_count, depth), 2), (-1, 1) if is_float else None, True)
    bias = _make_bias(gen, 4 * cell_count, weights.quantization.scale / 128 if weights.quantization else 1)
    inputs = [gen.fill_random(make_activation(input_size)), states[0], weights, bias, states[1]]
    outputs = [*map(make_tensor_like, states), make_activation(depth), make_activation(4 * cell_count, -12)]
    options = make_options("LSTM", fusedActivationFunction=TANH, kernelType=_BASIC_KERNEL)
    gen.graph.operators.append(Operator(gen.operator, inputs, outputs, options))


@register_generator("LSTM", "int8_cifg_gates8")
def _generate_lstm_with_8bit_gates(gen: ModelGenerator) -> None:
    gen.invocation_count = 4
    batch_size = gen.sample_size(2, 3)
    cell_count = gen.sample_size(6, 40, minimum=3)
    x = gen.fill_random(gen.make_tensor((batch_size, gen.sample_size(5, 40)), 3))
    output = gen.make_tensor((batch_size, gen.sample_size(4, 20)), 1)
    input_weights = _make_gate_weights(gen, cell_count, x.shape[1])
    recurrent_weights = _make_gate_weights(gen, cell_count, output.shape[1])
    norm_scale = gen.sample_scale(2**-14)
    norms = [
        gate and make_scaled_constant(gen, (cell_count,), "int16", norm_scale, (0.3, 1.2)) for gate in input_weights
    ]
    biases = [gate and _make_bias(gen, cell_count, norm_scale / 1024) for gate in input_weights]
    projection = make_weights(gen, (output.shape[1], cell_count), 3 / math.sqrt(cell_count))
    projection_bias = make_scaled_constant(gen, output.shape[1:], "int32", 2**-22, (-0.3, 0.3))
    states = [
        Tensor(output.shape, "int8", output.quantization, variable=True),
        Tensor((batch_size, cell_count), "int16", QuantizationParams([2**-15], [0]), variable=True),
    ]
    intermediates = []
    for _ in range(GATE_COUNT):
        intermediates.append(Tensor((0,), "int16", gen.sample_quantization(12, "int16")))
        intermediates += [gen.make_tensor((0,), 4) for _ in range(2)]
    inputs = [x, *input_weights, *recurrent_weights, None, None, None, *biases, projection, projection_bias, *states]
    options = make_options(
        "LSTM", fusedActivationFunction=TANH, cellClip=gen.choose(0.0, 0.6, 5.0), projClip=gen.choose(0.0, 0.8)
    )
    gen.graph.operators.append(Operator(gen.operator, inputs + norms, [output], options, intermediates))
