"""Known bugs for which a runtime returns wrong outputs without an error. The oracle does not record those outputs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from oracle.builder import get_operator_names, get_type_code

_ALL_RUNTIMES = "tensorflow litert micro"
_WEIGHTED_OPERATORS = "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED BATCH_MATMUL SVDF UNIDIRECTIONAL_SEQUENCE_LSTM"
_RNN_AUXILIARY_INPUT = 9
_LSTM_AUXILIARY_INPUT = 39
_LSTM_INPUT_GATE = 1
_LSTM_OPTIONAL_INPUTS = (9, 10, 11, 16, 17, 20, 21, 22, 23)  # peepholes, projection, layer normalization


@dataclass
class _Node:
    inputs: list[Any]
    outputs: list[Any]
    options: Any

    def has_input(self, index: int, *types: str) -> bool:
        """Returns whether input `index` is present and, if `types` is not empty, has one of those types."""
        tensor = self.inputs[index] if index < len(self.inputs) else None
        return tensor is not None and (not types or tensor.type in map(get_type_code, types))

    def is_hybrid(self) -> bool:
        return self.has_input(0, "float32") and not self.has_input(1, "float32")


def _get_quantization_params(tensor: Any) -> list[tuple[float, int]]:
    quantization = tensor.quantization
    if quantization is None or quantization.scale is None or quantization.zeroPoint is None:
        return []
    return list(zip(quantization.scale, quantization.zeroPoint, strict=False))


def _is_blockwise(node: _Node, position: int = 1) -> bool:
    quantization = node.inputs[position].quantization
    return bool(quantization and quantization.detailsType == schema.QuantizationDetails.BlockwiseQuantization)


def _dequantizes_int8_product(node: _Node) -> bool:
    return node.has_input(0, "int8") and node.outputs[0].type in map(get_type_code, ("float32", "float16"))


def _has_block_shape(node: _Node) -> bool:
    return node.inputs[1].quantization.details.blockShape is not None


def _has_dynamic_uint8_weights(node: _Node) -> bool:
    return node.has_input(1, "uint8") and node.inputs[1].buffer == 0


def _is_per_channel(node: _Node) -> bool:
    return any(len(_get_quantization_params(tensor)) > 1 for tensor in node.inputs + node.outputs)


def _flattens_adjoint_batches(node: _Node) -> bool:
    x, y = (tensor.shape for tensor in node.inputs)
    return bool(node.options.adjX and len(x) > 2 and len(y) > 2 and y[-3] == 1 and x[-3] > 1)


def _has_zero_point(node: _Node) -> bool:
    return any(zero_point for _, zero_point in _get_quantization_params(node.inputs[0]))


def _only_requantizes(node: _Node) -> bool:
    x = node.inputs[0]
    output = node.outputs[0]
    return _get_quantization_params(x) != _get_quantization_params(output) and math.prod(x.shape) == math.prod(
        output.shape
    )


def _has_multiple_classes_per_box(node: _Node) -> bool:
    return len(node.outputs) == 4 and flexbuffers.Loads(bytes(node.options)).get("max_classes_per_detection", 1) > 1


def _is_nonstandard_lstm(node: _Node) -> bool:
    uses_tanh = node.options.fusedActivationFunction == schema.ActivationFunctionType.TANH
    return not uses_tanh or not node.has_input(_LSTM_INPUT_GATE) or any(map(node.has_input, _LSTM_OPTIONAL_INPUTS))


def _overruns_merged_lstm_state(node: _Node) -> bool:
    return bool(node.options.mergeOutputs and not node.options.timeMajor and node.inputs[0].shape[0] > 1)


def _has_auxiliary_lstm_input_of_other_size(node: _Node) -> bool:
    auxiliary = node.inputs[_LSTM_AUXILIARY_INPUT]
    return auxiliary is not None and bool(auxiliary.shape[2] != node.inputs[0].shape[2])


def _miscomputes_bidirectional_rnn(node: _Node) -> bool:
    x, auxiliary = node.inputs[0], node.inputs[_RNN_AUXILIARY_INPUT]
    time_major = node.options.timeMajor
    if node.is_hybrid() and time_major and x.shape[0] > 1:  # The entire sequence runs once for each time step.
        return True
    if node.has_input(_RNN_AUXILIARY_INPUT + 1):  # The auxiliary input is indexed with the size of the main input.
        return bool((time_major or node.is_hybrid()) and auxiliary.shape[2] != x.shape[2])
    return auxiliary is not None and not time_major  # The backward direction reads the forward input.


# Each entry holds the affected runtimes or engines, the affected operators, and the triggering condition. A runtime
# without a CPU suffix stands for every CPU, and PROFILE:ENGINE excludes the engine only from that profile.
_KNOWN_BUGS: list[tuple[str, str, Callable[[_Node], object]]] = [
    # The reference kernel reads every quantized type as uint8, and the optimized kernel rounds differently.
    ("tensorflow litert/reference reference:litert/optimized", "SUM", lambda node: node.has_input(0, "int8")),
    ("litert/reference", "SUM", lambda node: node.has_input(0, "int16")),
    # Only LiteRT reads blockwise scales, and its reference kernel only with block_shape.
    ("tensorflow micro", "FULLY_CONNECTED", _is_blockwise),
    ("litert/reference", "FULLY_CONNECTED", lambda node: _is_blockwise(node) and not _has_block_shape(node)),
    ("tensorflow micro", "EMBEDDING_LOOKUP BATCH_MATMUL", _is_blockwise),
    ("tensorflow micro", "DEQUANTIZE", lambda node: _is_blockwise(node, 0)),
    # Only LiteRT reads quant_spec, and writes a float output for an int8 input.
    ("tensorflow micro", "FULLY_CONNECTED", lambda node: getattr(node.options, "quantSpec", None) is not None),
    ("tensorflow micro", "FULLY_CONNECTED BATCH_MATMUL", _dequantizes_int8_product),
    # The batch axis is flattened into the rows as if the input were not transposed.
    ("tensorflow", "BATCH_MATMUL", _flattens_adjoint_batches),
    # Scales are applied only to the first weight matrix of the batch.
    ("litert/default", "BATCH_MATMUL", lambda node: node.is_hybrid() and math.prod(node.inputs[1].shape[:-2]) > 1),
    # Integer kernels use one scale for all channels: zero in TFLite, the first scale in TFLite Micro.
    (_ALL_RUNTIMES, "BATCH_MATMUL", lambda node: not node.has_input(0, "float32") and _is_per_channel(node)),
    # The packed filter is read as floats.
    (_ALL_RUNTIMES, "CONV_2D DEPTHWISE_CONV_2D", lambda node: node.has_input(1, "int2")),
    # The packed filter is read as int8.
    (_ALL_RUNTIMES, "DEPTHWISE_CONV_2D", lambda node: node.has_input(0, "int16") and node.has_input(1, "int4")),
    ("tensorflow", "TRANSPOSE_CONV", lambda node: node.has_input(1, "int4")),
    # An int16 alpha tensor is read as int8.
    (_ALL_RUNTIMES, "PRELU", lambda node: node.has_input(1, "int16")),
    # Each row is assumed to be byte-aligned.
    (
        _ALL_RUNTIMES,
        "EMBEDDING_LOOKUP",
        lambda node: node.has_input(1, "int4") and math.prod(node.inputs[1].shape[1:]) % 2,
    ),
    # The scales of rows are indexed as if there were one batch axis.
    (
        _ALL_RUNTIMES,
        "BATCH_MATMUL",
        lambda node: node.is_hybrid() and sum(size > 1 for size in node.inputs[0].shape[:-2]) > 1,
    ),
    # The accumulator is initialized to the quantized value 0 instead of the zero point.
    ("micro", "ADD_N CUMSUM", _has_zero_point),
    # A begin tensor shorter than the input rank is read out of bounds.
    (_ALL_RUNTIMES, "SLICE", lambda node: node.inputs[1].shape[0] < len(node.inputs[0].shape)),
    # Sparse weights are read as dense.
    ("litert/default micro", "FULLY_CONNECTED", lambda node: node.inputs[1].sparsity),
    # A product of one element is copied without rescaling.
    ("litert/default litert/optimized", "REDUCE_PROD", _only_requantizes),
    # The multipliers are never set.
    ("micro/reference", "GREATER", lambda node: node.has_input(0, "int16")),
    # The float16 polynomial approximations have errors of several ULP.
    ("litert/default", "SIN COS TANH LOGISTIC GELU", lambda node: node.has_input(0, "float16")),
    ("litert/optimized", "LOGISTIC", lambda node: node.has_input(0, "float16")),
    # Without dot product instructions, ruy adds two products in 16 bits, which overflows if all four factors are the
    # type's minimum. Constant weights go to XNNPACK instead.
    ("litert@a53", "CONV_2D FULLY_CONNECTED TRANSPOSE_CONV", _has_dynamic_uint8_weights),
    ("litert@a53", "LSTM", lambda node: node.has_input(0, "uint8")),
    # The hidden state is indexed with the width of the merged output.
    (_ALL_RUNTIMES, "BIDIRECTIONAL_SEQUENCE_LSTM", _overruns_merged_lstm_state),
    # The auxiliary input is indexed with the size of the main input.
    ("tensorflow", "BIDIRECTIONAL_SEQUENCE_LSTM", _has_auxiliary_lstm_input_of_other_size),
    (_ALL_RUNTIMES, "BIDIRECTIONAL_SEQUENCE_RNN", _miscomputes_bidirectional_rnn),
    # A negative index accesses memory outside the operand.
    ("tensorflow", "STABLEHLO_GATHER STABLEHLO_SCATTER", lambda node: True),
    # An 8-bit state is read as int16.
    ("tensorflow litert", "SVDF", lambda node: node.has_input(4, "int8")),
    # TFLite Micro silently ignores the following options and quantization parameters.
    ("micro", _WEIGHTED_OPERATORS, _Node.is_hybrid),
    ("micro", "QUANTIZE DEQUANTIZE EMBEDDING_LOOKUP", _is_per_channel),
    ("micro", "UNIDIRECTIONAL_SEQUENCE_LSTM", _is_nonstandard_lstm),
    ("micro", "CUSTOM", _has_multiple_classes_per_box),
    ("micro", "STRIDED_SLICE", lambda node: node.options.ellipsisMask or node.options.newAxisMask),
    ("micro", "ADD", lambda node: node.has_input(0, "int32") and node.options and node.options.fusedActivationFunction),
    ("micro", "MUL", lambda node: node.has_input(0, "int16") and not _get_quantization_params(node.inputs[0])),
    ("micro/reference", "SPACE_TO_BATCH_ND", _has_zero_point),
    ("micro", "TRANSPOSE_CONV", lambda node: node.has_input(2, "int16") and node.has_input(3, "int32")),
    (
        "micro",
        "IF WHILE",
        lambda node: any(tensor.shapeSignature is not None and -1 in tensor.shapeSignature for tensor in node.outputs),
    ),
]


def find_buggy_engines(model_bytes: bytes) -> set[str]:
    """Returns the runtimes and engines that have a known bug which `model_bytes` triggers."""
    model = schema.ModelT.InitFromPackedBuf(model_bytes)
    names = get_operator_names(model)
    buggy_engines = set()
    for graph in model.subgraphs:
        for operator in graph.operators or ():
            for engines, operators, condition in _KNOWN_BUGS:
                if names[operator.opcodeIndex] not in operators.split():
                    continue
                inputs, outputs = (
                    [graph.tensors[index] if index >= 0 else None for index in indices]
                    for indices in (operator.inputs, operator.outputs)
                )
                if condition(_Node(inputs, outputs, operator.builtinOptions or operator.customOptions)):
                    buggy_engines.update(engines.split())
    return buggy_engines
