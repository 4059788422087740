"""Builds .tflite files from descriptions of tensors, operators and graphs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}
CIRCLE_IDENTIFIER = b"CIR0"
CIRCLE_OPERATOR_CODES = {"INSTANCE_NORM": -2, "GRU": -5, "RMS_NORM": -6, "ROPE": -7}
# The op resolvers register no version 1 of these operators.
_VERSION_2_OPERATORS = ("BROADCAST_TO", "Landmarks2TransformMatrix", "TransformTensorBilinear", "TransformLandmarks")
_SCHEMA_VERSION = 3
_MAX_INT8_OPCODE = 127


@dataclass(frozen=True)
class QuantizationParams:
    """Affine quantization: one scale, or one per index of `axis`."""

    scales: Sequence[float]
    zero_points: Sequence[int]
    axis: int = 0

    @property
    def scale(self) -> float:
        """The first scale."""
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        """The first zero point."""
        return self.zero_points[0]


@dataclass(frozen=True)
class BlockwiseQuantization:
    """Blockwise quantization: one scale per block, which has `block_size` elements along the last axis."""

    scales: Tensor
    block_size: int
    block_shape: Shape | None = None  # written instead of block_size
    zero_points: Tensor | None = None


@dataclass(frozen=True)
class Compression:
    """TFLite Micro's lookup table compression of a constant."""

    indices: bytes
    index_bits: int
    values: Array  # a row for each channel


@dataclass(frozen=True)
class CircleOptions:
    """An options table that only Circle has: its union member, and the FlatBuffers type and value of each field."""

    member: int
    fields: Sequence[tuple[str, float]]

    def Pack(self, builder: flatbuffers.Builder) -> int:  # the FlatBuffers object API calls this method
        """Writes the table and returns its offset."""
        builder.StartObject(len(self.fields))
        for slot, (type_name, value) in enumerate(self.fields):
            getattr(builder, f"Prepend{type_name}Slot")(slot, value, 0)
        return int(builder.EndObject())


@dataclass(eq=False)
class Tensor:
    """A tensor. `type` is the schema's name in lower case, such as "int8"."""

    shape: Shape
    type: str
    quantization: QuantizationParams | None = None
    data: Array | None = None  # contents of a constant tensor; int4 and int2 values are unpacked
    input_data: Array | None = None  # contents of a graph input, with a leading sample axis
    variable: bool = False
    signature: Shape | None = None  # the shape with -1 for sizes known only at run time
    blockwise: BlockwiseQuantization | None = None
    sparsity: Any = None  # a schema.SparsityParametersT
    compression: Compression | None = None  # replaces `data` in the file


@dataclass
class Operator:
    """An operator. If `name` is not a builtin, it is a custom operator and `options` is a byte string."""

    name: str
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    options: Any = None
    intermediates: Sequence[Tensor] = ()


@dataclass
class Graph:
    """A subgraph, with its operators in execution order.

    `inputs` defaults to the tensors that have `input_data`, and `outputs` to the tensors that have no consumer.
    """

    operators: list[Operator] = field(default_factory=list)
    inputs: Sequence[Tensor] | None = None
    outputs: Sequence[Tensor] | None = None

    def add_operator(self, name: str, inputs: Sequence[Tensor | None], output: Tensor, options: Any = None) -> Tensor:
        """Appends a single-output operator and returns `output`."""
        self.operators.append(Operator(name, inputs, [output], options))
        return output

    def get_inputs(self) -> list[Tensor]:
        """Returns the graph's input tensors, in order."""
        if self.inputs is not None:
            return list(self.inputs)
        return [tensor for tensor in self._get_consumed_tensors() if tensor.input_data is not None]

    def get_outputs(self) -> list[Tensor]:
        """Returns the graph's output tensors, in order."""
        if self.outputs is not None:
            return list(self.outputs)
        consumed = self._get_consumed_tensors()
        return [tensor for operator in self.operators for tensor in operator.outputs if tensor not in consumed]

    def _get_consumed_tensors(self) -> dict[Tensor, None]:
        return dict.fromkeys(tensor for operator in self.operators for tensor in operator.inputs if tensor)


def make_options(table_name: str, **fields: Any) -> Any:
    """Returns a builtin options table, such as make_options("Conv2D", strideW=2)."""
    return getattr(schema, f"{table_name}OptionsT")(**fields)


def get_type_code(name: str) -> int:
    """Returns the schema.TensorType value of the type called `name`."""
    return int(getattr(schema.TensorType, name.upper()))


def _get_enum_name(enumeration: Any, code: int) -> str:
    return str(next(name for name, value in vars(enumeration).items() if value == code))


def get_type_name(code: int) -> str:
    """Returns the lowercase name of the schema.TensorType value `code`."""
    return _get_enum_name(schema.TensorType, code).lower()


def get_operator_names(model: Any) -> list[str]:
    """Returns the builtin name of each operator code of a schema.ModelT."""
    codes = (max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes or ())
    return [_get_enum_name(schema.BuiltinOperator, code) for code in codes]


def serialize(*graphs: Graph, is_circle: bool = False) -> bytes:
    """Returns the FlatBuffer of a model whose main subgraph is `graphs[0]`."""
    model = schema.ModelT(version=_SCHEMA_VERSION, buffers=[schema.BufferT()])
    names = list(dict.fromkeys(operator.name for graph in graphs for operator in graph.operators))
    model.operatorCodes = [_build_operator_code(name) for name in names]
    writers = [_SubgraphWriter(model.buffers, names) for _ in graphs]
    model.subgraphs = [writer.write(graph) for writer, graph in zip(writers, graphs, strict=True)]
    if writers[0].compressed_tensors:
        model.metadata = [schema.MetadataT(name="COMPRESSION_METADATA", buffer=len(model.buffers))]
        model.buffers.append(schema.BufferT(data=_encode_compression_metadata(writers[0].compressed_tensors)))
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), file_identifier=CIRCLE_IDENTIFIER if is_circle else b"TFL3")
    return bytes(builder.Output())


def _encode_compression_metadata(compressed_tensors: list[tuple[int, int, int]]) -> Array:
    """Returns the metadata for the main subgraph, given each tensor's index, value buffer and index width."""
    builder = flatbuffers.Builder(256)

    def add_table_with_vector(slot: int, tables: list[int]) -> int:
        builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            builder.PrependUOffsetTRelative(table)
        vector = builder.EndVector()
        builder.StartObject(slot + 1)
        builder.PrependUOffsetTRelativeSlot(slot, vector, 0)
        return int(builder.EndObject())

    entries = []
    for tensor_index, value_buffer, index_bits in compressed_tensors:
        builder.StartObject(3)
        builder.PrependInt32Slot(0, tensor_index, 0)
        builder.PrependUint32Slot(1, value_buffer, 0)
        builder.PrependUint8Slot(2, index_bits, 0)
        entries.append(builder.EndObject())
    builder.Finish(add_table_with_vector(1, [add_table_with_vector(0, entries)]))
    return np.frombuffer(builder.Output(), np.uint8)


def _build_operator_code(name: str) -> Any:
    code = CIRCLE_OPERATOR_CODES.get(name) or getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
    return schema.OperatorCodeT(
        builtinCode=code,
        deprecatedBuiltinCode=min(code, _MAX_INT8_OPCODE),
        customCode=name if code == schema.BuiltinOperator.CUSTOM else None,
        version=2 if name in _VERSION_2_OPERATORS else 1,
    )


def _encode_strings(strings: list[bytes]) -> Array:
    """Returns the count, the offset of each string and of the end, and then the strings' bytes."""
    offsets = np.cumsum([4 * (len(strings) + 2), *map(len, strings)])
    return np.frombuffer(np.array([len(strings), *offsets], "<i4").tobytes() + b"".join(strings), np.uint8)


def _encode_constant(data: Array, type_name: str) -> Array:
    if type_name == "string":
        return _encode_strings(data.ravel().tolist())
    if bits := PACKED_BITS.get(type_name):
        low_bits = np.unpackbits(data.astype(np.uint8).reshape(-1, 1), axis=1, count=bits, bitorder="little")
        return np.packbits(low_bits, bitorder="little")
    if type_name == "bfloat16":
        data = data.astype(np.float32).view(np.uint32) >> 16
        type_name = "uint16"
    return np.frombuffer(data.astype(type_name).tobytes(), np.uint8)


class _SubgraphWriter:
    def __init__(self, buffers: list[Any], operator_names: list[str]) -> None:
        self._buffers = buffers
        self._operator_names = operator_names
        self._tensors: list[Any] = []
        self._tensor_indices: dict[Tensor | None, int] = {None: -1}
        self.compressed_tensors: list[tuple[int, int, int]] = []

    def write(self, graph: Graph) -> Any:
        inputs = self._register_tensors(graph.get_inputs())
        operators = [self._build_operator(operator) for operator in graph.operators]
        outputs = self._register_tensors(graph.get_outputs())
        return schema.SubGraphT(tensors=self._tensors, inputs=inputs, outputs=outputs, operators=operators)

    def _build_operator(self, operator: Operator) -> Any:
        table = schema.OperatorT(
            opcodeIndex=self._operator_names.index(operator.name),
            inputs=self._register_tensors(operator.inputs),
            outputs=self._register_tensors(operator.outputs),
            intermediates=self._register_tensors(operator.intermediates) or None,
        )
        options_type = type(operator.options).__name__.removesuffix("T")
        if isinstance(operator.options, bytes):
            table.customOptions = np.frombuffer(operator.options, np.uint8)
        elif isinstance(operator.options, CircleOptions):
            table.builtinOptionsType = operator.options.member
            table.builtinOptions = operator.options
        elif hasattr(schema.BuiltinOptions2, options_type):
            table.builtinOptions2Type = getattr(schema.BuiltinOptions2, options_type)
            table.builtinOptions2 = operator.options
        elif operator.options is not None:
            table.builtinOptionsType = getattr(schema.BuiltinOptions, options_type)
            table.builtinOptions = operator.options
        return table

    def _register_tensors(self, tensors: Sequence[Tensor | None]) -> list[int]:
        """Adds the new `tensors` to the subgraph and returns the index of each one, or -1 for None."""
        for tensor in tensors:
            if tensor and tensor not in self._tensor_indices:
                table = self._build_tensor(tensor)
                self._tensor_indices[tensor] = len(self._tensors)
                self._tensors.append(table)
        return [self._tensor_indices[tensor] for tensor in tensors]

    def _build_tensor(self, tensor: Tensor) -> Any:
        table = schema.TensorT(
            shape=list(tensor.shape),
            type=get_type_code(tensor.type),
            isVariable=tensor.variable,
            sparsity=tensor.sparsity,
            shapeSignature=tensor.signature,
        )
        if quantization := tensor.quantization:
            table.quantization = schema.QuantizationParametersT(
                scale=quantization.scales, zeroPoint=quantization.zero_points, quantizedDimension=quantization.axis
            )
        if blockwise := tensor.blockwise:
            scales, zero_points = self._register_tensors([blockwise.scales, blockwise.zero_points])
            details = schema.BlockwiseQuantizationT(scales=scales, zeroPoints=zero_points)
            if blockwise.block_shape:
                details.blockShape = list(blockwise.block_shape)
            else:
                details.blockSize = blockwise.block_size
            table.quantization = schema.QuantizationParametersT(
                detailsType=schema.QuantizationDetails.BlockwiseQuantization, details=details
            )
        if compression := tensor.compression:
            table.buffer = len(self._buffers)
            self.compressed_tensors.append((len(self._tensors), table.buffer + 1, compression.index_bits))
            for data in (compression.indices, compression.values.tobytes()):
                self._buffers.append(schema.BufferT(data=np.frombuffer(data, np.uint8)))
        elif tensor.data is not None:
            table.buffer = len(self._buffers)
            self._buffers.append(schema.BufferT(data=_encode_constant(tensor.data, tensor.type)))
        table.name = f"t{len(self._tensors)}"
        return table
