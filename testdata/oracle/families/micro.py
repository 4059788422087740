"""TFLite Micro's compressed weights, and its custom operators for keyword spotting."""

import heapq
import itertools
import math
from collections import Counter

import numpy as np
from flatbuffers import flexbuffers

from oracle.builder import Array, Compression, Operator, QuantizationParams, Tensor, make_options
from oracle.families.convolution import add_conv, add_depthwise
from oracle.families.matmul import add_fully_connected
from oracle.families.window import make_window_input, sample_window
from oracle.model_generator import ModelGenerator, make_constant, make_tensor_like, register_generator

_LUT, _HUFFMAN, _PRUNING = range(3)
_HEADER_BYTES = 16


def _pack_bits(bits: str) -> bytes:
    """Packs a string of binary digits, most significant first, and pads it for TFLite Micro's 32-bit reads."""
    bits += "0" * (-len(bits) % 32 + 32)
    return int(bits, 2).to_bytes(len(bits) // 8)


def _get_channel_indices(tensor: Tensor) -> Array:
    """Returns the quantization channel of each element."""
    if tensor.quantization and len(tensor.quantization.scales) > 1:
        return np.asarray(np.indices(tensor.shape)[tensor.quantization.axis])
    return np.zeros(tensor.shape, int)


def _sample_lut(gen: ModelGenerator, tensor: Tensor, candidates: Array) -> Compression:
    """Returns random indices into a table of some `candidates` for each channel."""
    index_bits = gen.sample_int(1, 7 if gen.large else 4)
    values_per_channel = gen.sample_int(2 ** (index_bits - 1) + 1, 2**index_bits)
    values = gen.rng.choice(candidates.ravel(), (_get_channel_indices(tensor).max() + 1, values_per_channel))
    indices = gen.rng.integers(0, values_per_channel, math.prod(tensor.shape))
    return Compression(_pack_bits("".join(f"{index:0{index_bits}b}" for index in indices)), index_bits, values)


def _build_huffman_codes(symbols: list[int]) -> dict[int, str]:
    heap = [(count, [(symbol, "")]) for symbol, count in Counter([*symbols, 0, 1]).items()]
    heapq.heapify(heap)
    while len(heap) > 1:
        children = [heapq.heappop(heap), heapq.heappop(heap)]
        codes = [(symbol, f"{bit}{code}") for bit, (_, child) in enumerate(children) for symbol, code in child]
        heapq.heappush(heap, (children[0][0] + children[1][0], codes))
    return dict(heap[0][1])


def _build_huffman_tables(symbols: dict[str, int], index_bits: int, value_bits: int) -> list[int]:
    """Returns the entries of a decoding table for the `symbols` of each code, followed by those of its subtables."""
    entries = [0] * 2**index_bits
    for index, digits in enumerate(itertools.product("01", repeat=index_bits)):
        prefix = "".join(digits)
        if code := next((code for code in symbols if prefix.startswith(code)), None):
            entries[index] = (16 + len(code)) << value_bits | symbols[code] % 2**value_bits
            continue
        suffixes = {code[index_bits:]: symbol for code, symbol in symbols.items() if code.startswith(prefix)}
        subtable_bits = min(max(map(len, suffixes)), 3)
        entries[index] = (subtable_bits - 1) << value_bits | len(entries) - index
        entries += _build_huffman_tables(suffixes, subtable_bits, value_bits)
    return entries


def _encode_for_decode(gen: ModelGenerator, tensor: Tensor, values: Array) -> list[Tensor]:
    """Returns the two inputs of TFLM_DECODE for a tensor like `values`."""
    if gen.has_tag("huffman"):
        entry_type = np.dtype("uint32" if gen.has_tag("wide") else "uint16")
        symbols = values.ravel().tolist()
        codes = _build_huffman_codes(symbols)
        root_bits = gen.sample_int(1, 5)
        entries = _build_huffman_tables(
            {code: symbol for symbol, code in codes.items()}, root_bits, 8 * entry_type.itemsize - 5
        )
        header = [_HUFFMAN, 1, 0, 0, 1, (root_bits - 1) << 4 | gen.has_tag("wide")]
        encoded, table = _pack_bits("".join(codes[symbol] for symbol in symbols)), np.array(entries, entry_type)
    elif gen.has_tag("pruned"):
        mask = gen.rng.random(values.shape) < 0.5
        header = [_PRUNING, 1, 0, 0, 1]
        encoded, table = _pack_bits("".join(map(str, mask.ravel().astype(int)))), values[mask]
    else:
        lut = _sample_lut(gen, tensor, values)
        header = [_LUT, 1, 0, 0, 1, lut.index_bits, lut.values.shape[1]]
        encoded, table = lut.indices, lut.values
    ancillary = bytes(header).ljust(_HEADER_BYTES, b"\0") + table.tobytes()
    return [make_constant(np.frombuffer(data, np.uint8)) for data in (encoded, ancillary)]


@register_generator(
    "TFLM_DECODE",
    "float32_micro int8_micro int8_micro_perchannel int16_micro int32_micro int64_micro bool_micro "
    "float32_micro_pruned int8_micro_pruned int8_micro_pruned_perchannel int16_micro_pruned "
    "int8_micro_huffman int8_micro_huffman_wide int16_micro_huffman_wide",
)
def _generate_decode(gen: ModelGenerator) -> None:
    outputs = [gen.make_tensor(gen.sample_shape(1, 4)) for _ in range(gen.sample_int(1, 2))]
    inputs = []
    for output in outputs:
        if gen.has_tag("perchannel"):
            axis = gen.choose(0, len(output.shape) - 1)
            zero_points = gen.rng.integers(-128, 128, output.shape[axis]).tolist()
            output.quantization = QuantizationParams(
                [0.1] * len(zero_points), zero_points, axis * (len(zero_points) > 1)
            )
        inputs += _encode_for_decode(gen, output, gen.sample_values(output.shape, gen.type))
    gen.graph.operators.append(Operator(gen.operator, inputs, outputs, b""))


@register_generator("TFLM_DECODE", "int8_micro_perchannel_metadata float32_micro_metadata")
def _generate_compression_metadata(gen: ModelGenerator) -> None:
    """Builds the older form of compression, in which metadata lists the constants that hold indices."""
    window = sample_window(gen)
    x = add_conv(gen, make_window_input(gen, window, gen.sample_size(2, 9)), window, gen.sample_size(3, 9, minimum=2))
    window.sizes, window.dilations = [1, 1], [1, 1]
    x = add_depthwise(gen, x, window, 1)
    add_fully_connected(gen, x, x.shape[3], gen.sample_size(3, 9))
    for operator in gen.graph.operators:
        weights = operator.inputs[1]
        assert weights and weights.data is not None
        weights.compression = _sample_lut(gen, weights, weights.data)


def _add_circular_buffer(gen: ModelGenerator, x: Tensor, period: int, has_ready_output: bool = False) -> Tensor:
    window = make_tensor_like(x, (1, gen.sample_size(3, 6, minimum=2), *x.shape[2:]))
    window.variable = True
    outputs = [window, Tensor((1,), "bool")] if has_ready_output else [window]
    gen.graph.operators.append(Operator(gen.operator, [x], outputs, bytes(flexbuffers.Dumps({"cycles_max": period}))))
    return window


@register_generator("CIRCULAR_BUFFER", "int8_micro int8_micro_ready")
def _generate_circular_buffer(gen: ModelGenerator) -> None:
    gen.invocation_count = 8
    x = gen.make_input((1, 1, gen.sample_size(2, 4), gen.sample_channel_count(3)))
    has_ready_output = gen.has_tag("ready")
    window = _add_circular_buffer(gen, x, gen.sample_int(0, 3) if has_ready_output else 1, has_ready_output)
    gen.graph.add_operator("MAXIMUM", [window, window], make_tensor_like(window))


@register_generator("CIRCULAR_BUFFER", "int8_micro_strided")
def _generate_strided_circular_buffers(gen: ModelGenerator) -> None:
    """Builds two stages of a streaming network. The output is a variable, so that it is defined in every invocation."""
    gen.invocation_count = 14
    x = gen.make_input((1, 1, gen.sample_size(2, 4), gen.sample_channel_count(3)))
    window = _add_circular_buffer(gen, x, gen.sample_int(2, 3))
    options = make_options("Pool2D", padding=1, strideW=1, strideH=1, filterWidth=1, filterHeight=window.shape[1])
    x = gen.graph.add_operator("AVERAGE_POOL_2D", [window], make_tensor_like(x), options)
    window = _add_circular_buffer(gen, x, gen.sample_int(1, 2))
    gen.graph.add_operator("MAXIMUM", [window, window], make_tensor_like(window)).variable = True


@register_generator("BasicClassifier", "int32_micro")
def _generate_basic_classifier(gen: ModelGenerator) -> None:
    class_count, target_count = gen.sample_size(6, 40), gen.sample_size(8, 20, minimum=4)
    inputs = [
        gen.make_input(gen.choose((class_count,), (1, class_count)), (-2, 2)),
        make_constant(gen.sample_values((target_count,), "int32", (0, class_count - 1))),
        make_constant(gen.sample_values((target_count,), "int32", (-2, 2))),
    ]
    outputs = [Tensor((target_count,), "bool"), Tensor((target_count,), "int32")]
    gen.graph.operators.append(Operator(gen.operator, inputs, outputs, b""))
