"""Language-model matrix-vector products with int4 weights, which the TensorFlow Lite converter cannot produce."""

from collections.abc import Iterator

import numpy as np

from oracle.builder import BlockwiseQuantization, Graph, QuantizationParams, Tensor, make_options, serialize
from oracle.case import Case
from oracle.model_generator import make_constant

_INPUT_SIZE = 2048
_OUTPUT_SIZE = 4096
_BLOCK_SIZE = 32


def generate_matvec_cases() -> Iterator[Case]:
    """Yields a FULLY_CONNECTED case for each of the int8, hybrid and blockwise schemes."""
    rng = np.random.default_rng(0)
    quantized_weights = rng.normal(0, 2.5, (_OUTPUT_SIZE, _INPUT_SIZE)).round().clip(-7, 7).astype(np.int8)
    float_values = rng.uniform(-1, 1, (1, 1, _INPUT_SIZE)).astype(np.float32)
    scales = rng.uniform(0.004, 0.008, (_OUTPUT_SIZE, _INPUT_SIZE // _BLOCK_SIZE))
    per_channel_weights = make_constant(
        quantized_weights, "int4", QuantizationParams(scales[:, 0].tolist(), [0] * _OUTPUT_SIZE)
    )
    blockwise_weights = Tensor(
        quantized_weights.shape,
        "int4",
        data=quantized_weights,
        blockwise=BlockwiseQuantization(make_constant(scales, "float16"), _BLOCK_SIZE),
    )
    float_tensors = Tensor((1, _INPUT_SIZE), "float32", input_data=float_values), Tensor((1, _OUTPUT_SIZE), "float32")
    int8_tensors = (
        Tensor(
            (1, _INPUT_SIZE),
            "int8",
            QuantizationParams([1 / 127], [0]),
            input_data=(float_values * 127).astype(np.int8),
        ),
        Tensor((1, _OUTPUT_SIZE), "int8", QuantizationParams([0.012], [3])),
    )
    for scheme, weights, (x, y) in (
        ("int8", per_channel_weights, int8_tensors),
        ("hybrid", per_channel_weights, float_tensors),
        ("blockwise", blockwise_weights, float_tensors),
    ):
        graph = Graph()
        graph.add_operator("FULLY_CONNECTED", [x, weights, None], y, make_options("FullyConnected"))
        yield Case(f"matvec_int4_{scheme}", serialize(graph), [np.asarray(x.input_data)], {})
