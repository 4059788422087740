"""The formulas of luci-interpreter's kernels in NumPy, for a Circle model with one operator."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import number_types

from oracle.builder import CIRCLE_OPERATOR_CODES, Array, get_operator_names, get_type_name

_ACTIVATION_RANGES = [(-np.inf, np.inf), (0, np.inf), (-1, 1), (0, 6)]


@dataclass
class _Node:
    name: str
    values: list[Any]  # of each input, or None if it is omitted
    inputs: list[Any]  # schema.TensorT
    output: Any
    options: Any  # None for an operator that only Circle has
    options_table: Any

    def read_option(self, slot: int, flags: Any) -> Any:
        """Returns a scalar field of the options table."""
        return self.options_table.GetSlot(4 + 2 * slot, 0, flags)


def _compute_instance_norm(node: _Node) -> Array:
    x, gamma, beta = (np.asarray(value, np.float64) for value in node.values)
    axes: tuple[int, ...] = (1, 2)
    if x.ndim == 3:
        axes, gamma, beta = (2,), gamma[:, None], beta[:, None]
    deviation = np.sqrt(x.var(axes, keepdims=True) + node.read_option(0, number_types.Float32Flags))
    y = (x - x.mean(axes, keepdims=True)) / deviation * gamma + beta
    return np.asarray(np.clip(y, *_ACTIVATION_RANGES[node.read_option(1, number_types.Int8Flags)]))


def _compute_rms_norm(node: _Node) -> Array:
    x, gamma = (np.asarray(value, np.float64) for value in node.values)
    mean_square = np.mean(x * x, -1, keepdims=True)
    return np.asarray(gamma * x / np.sqrt(mean_square + node.read_option(0, number_types.Float32Flags)))


def _compute_rope(node: _Node) -> Array:
    x = node.values[0]
    sin, cos = (table.ravel()[: x.shape[-1]] for table in node.values[1:])
    first, second = np.split(x, 2, -1)
    return np.asarray(x * cos + np.concatenate([-second, first], -1) * sin)


def _compute_gru(node: _Node) -> Array:
    sequence, input_weights, input_bias, recurrent_weights, recurrent_bias, state = (
        np.asarray(0 if value is None else value, np.float64) for value in node.values
    )
    for x in sequence:
        x_update, x_reset, x_candidate = np.split(x @ input_weights.T + input_bias, 3, -1)
        h_update, h_reset, h_candidate = np.split(state @ recurrent_weights.T + recurrent_bias, 3, -1)
        update = 1 / (1 + np.exp(-x_update - h_update))
        reset = 1 / (1 + np.exp(-x_reset - h_reset))
        state = update * state + (1 - update) * np.tanh(x_candidate + reset * h_candidate)
    return state


def _compute_softmax(node: _Node) -> Array:
    logits = node.values[0].astype(np.float32)
    factor = node.inputs[0].quantization.scale[0] * np.float32(node.options.beta)
    exponentials = np.exp(np.float64(factor * (logits - logits.max(-1, keepdims=True)))).astype(np.float32)
    sums = np.cumsum(exponentials, -1, np.float32)[..., -1:]
    scaled = exponentials * (np.float32(1) / (sums * node.output.quantization.scale[0]))
    return np.asarray(np.minimum(np.floor(scaled + np.float32(0.5)), 255))


def _round_away(x: Any) -> Any:
    return np.sign(x) * np.floor(np.abs(x) + 0.5)


def _requantize(node: _Node, accumulators: Array, input_scale: Any) -> Array:
    """Multiplies by each channel's fixed-point multiplier with two roundings, and applies the activation."""
    output = node.output.quantization
    factors = np.float64(input_scale * node.inputs[1].quantization.scale) / np.float64(output.scale[0])
    fractions, exponents = np.frexp(factors)
    mantissas = _round_away(fractions * 2**31).astype(np.int64)
    high_halves = ((accumulators << np.maximum(exponents, 0)) * mantissas + 2**30) >> 31
    scaled = _round_away(high_halves / 2.0 ** np.maximum(-exponents, 0))
    bounds = _round_away(np.float32(_ACTIVATION_RANGES[node.options.fusedActivationFunction]) / output.scale[0])
    return np.asarray(np.clip(np.clip(scaled, *bounds) + output.zeroPoint[0], 0, 255))


def _compute_convolution(node: _Node) -> Array:
    """Computes a uint8 CONV_2D, DEPTHWISE_CONV_2D or TRANSPOSE_CONV with per-channel weights."""
    is_transposed = node.name == "TRANSPOSE_CONV"
    input_position, bias_position = (2, 3) if is_transposed else (0, 2)
    input_quantization = node.inputs[input_position].quantization
    x = node.values[input_position] - input_quantization.zeroPoint[0]
    weights = node.values[1].astype(np.int64)
    if node.name == "DEPTHWISE_CONV_2D":
        x = np.repeat(x, weights.shape[3] // x.shape[3], 3)
        weights = (weights - node.inputs[1].quantization.zeroPoint) * np.eye(x.shape[3], dtype=int)[:, None, None]
    else:
        weights -= node.inputs[1].quantization.zeroPoint[:, None, None, None]
    accumulators = np.zeros(node.output.shape, np.int64)
    if len(node.values) > bias_position and node.values[bias_position] is not None:
        accumulators += node.values[bias_position]

    # Each window position pairs a pixel of the coarse feature map with several of the fine one.
    coarse, fine = (x, accumulators) if is_transposed else (accumulators, x)
    axis_taps = []
    for axis, letter in ((1, "H"), (2, "W")):
        stride = getattr(node.options, f"stride{letter}")
        dilation = getattr(node.options, f"dilation{letter}Factor", 1)
        extent = (coarse.shape[axis] - 1) * stride + (weights.shape[axis] - 1) * dilation + 1
        padding = max(extent - fine.shape[axis], 0) // 2
        pairs = itertools.product(range(coarse.shape[axis]), range(weights.shape[axis]))
        taps = [(position, tap, position * stride + tap * dilation - padding) for position, tap in pairs]
        axis_taps.append([tap for tap in taps if 0 <= tap[2] < fine.shape[axis]])
    for (coarse_y, tap_y, fine_y), (coarse_x, tap_x, fine_x) in itertools.product(*axis_taps):
        if is_transposed:
            accumulators[:, fine_y, fine_x] += x[:, coarse_y, coarse_x] @ weights[:, tap_y, tap_x].T
        else:
            accumulators[:, coarse_y, coarse_x] += x[:, fine_y, fine_x] @ weights[:, tap_y, tap_x].T
    return _requantize(node, accumulators, input_quantization.scale[0])


_FORMULAS: dict[str, Callable[[_Node], Array]] = {
    "INSTANCE_NORM": _compute_instance_norm,
    "RMS_NORM": _compute_rms_norm,
    "ROPE": _compute_rope,
    "GRU": _compute_gru,
    "SOFTMAX": _compute_softmax,
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"), _compute_convolution),
}


def run_formulas(model_bytes: bytes, inputs: list[Array]) -> list[Array]:
    """Returns the output of the model's only operator for each sample of `inputs`."""
    model = schema.ModelT.InitFromPackedBuf(model_bytes)
    graph = model.subgraphs[0]
    (operator,) = graph.operators
    circle_names = {code: name for name, code in CIRCLE_OPERATOR_CODES.items()}
    name = circle_names.get(model.operatorCodes[0].builtinCode) or get_operator_names(model)[0]
    options_table = schema.Model.GetRootAs(model_bytes).Subgraphs(0).Operators(0).BuiltinOptions()
    tensors = [graph.tensors[index] for index in operator.inputs]
    output = graph.tensors[operator.outputs[0]]
    values = {
        index: model.buffers[tensor.buffer].data.view(get_type_name(tensor.type)).reshape(tensor.shape)
        for index, tensor in enumerate(graph.tensors)
        if model.buffers[tensor.buffer].data is not None
    }
    samples = []
    for sample in zip(*inputs, strict=True):
        values.update(zip(graph.inputs, sample, strict=True))
        operands = [values.get(index) for index in operator.inputs]
        samples.append(_FORMULAS[name](_Node(name, operands, tensors, output, operator.builtinOptions, options_table)))
    return [np.stack(samples).astype(get_type_name(output.type))]
