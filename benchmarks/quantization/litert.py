"""Runs and rewrites models with LiteRT."""

from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.tools import flatbuffer_utils


def run_model(path: Path, inputs: list[np.ndarray]) -> list[np.ndarray]:
    """Returns each dequantized output of LiteRT's default interpreter, with a leading sample axis."""
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    input_details, output_details = interpreter.get_input_details(), interpreter.get_output_details()
    samples = []
    for sample in zip(*inputs, strict=True):
        for detail, values in zip(input_details, sample, strict=True):
            scale, zero_point = detail["quantization"]
            if scale:
                limits = np.iinfo(detail["dtype"])
                values = np.clip(np.rint(values / scale) + zero_point, limits.min, limits.max)
            interpreter.set_tensor(detail["index"], values.astype(detail["dtype"]))
        interpreter.invoke()
        samples.append([interpreter.get_tensor(detail["index"]).astype(np.float32) for detail in output_details])
    outputs = []
    for detail, raw_values in zip(output_details, zip(*samples, strict=True), strict=True):
        scale, zero_point = detail["quantization"]
        outputs.append((np.stack(raw_values) - zero_point) * (scale or 1))
    return outputs


def expand_constants(source: Path, destination: Path) -> None:
    """Writes a copy of a model with dense float32 weights, current operator codes and a signature."""
    interpreter = Interpreter(
        str(source),
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    interpreter.invoke()
    model = flatbuffer_utils.read_model(str(source))
    graph = model.subgraphs[0]
    expansions = (schema.BuiltinOperator.DEQUANTIZE, schema.BuiltinOperator.DENSIFY)
    for code in model.operatorCodes:
        code.builtinCode = max(code.builtinCode, code.deprecatedBuiltinCode)
    for operator in list(graph.operators):
        if model.operatorCodes[operator.opcodeIndex].builtinCode in expansions:
            graph.operators.remove(operator)
            buffer = schema.BufferT()
            buffer.data = interpreter.get_tensor(operator.outputs[0]).reshape(-1).view(np.uint8)
            graph.tensors[operator.outputs[0]].buffer = len(model.buffers)
            model.buffers.append(buffer)
            model.buffers[graph.tensors[operator.inputs[0]].buffer].data = None
    # TensorFlow's calibrator rejects an operator code that no operator uses.
    used_codes = sorted({operator.opcodeIndex for operator in graph.operators})
    model.operatorCodes = [model.operatorCodes[index] for index in used_codes]
    for operator in graph.operators:
        operator.opcodeIndex = used_codes.index(operator.opcodeIndex)
    if not model.signatureDefs:
        _remove_unused_tensors(graph)
        signature = schema.SignatureDefT()
        signature.signatureKey = "serving_default"
        signature.inputs = [_name_tensor(graph, index) for index in graph.inputs]
        signature.outputs = [_name_tensor(graph, index) for index in graph.outputs]
        model.signatureDefs = [signature]
    flatbuffer_utils.write_model(model, str(destination))


def _remove_unused_tensors(graph: schema.SubGraphT) -> None:
    users = [graph, *graph.operators]
    used = sorted({index for user in users for index in (*user.inputs, *user.outputs)} - {-1})
    new_indices = {-1: -1} | {index: position for position, index in enumerate(used)}
    graph.tensors = [graph.tensors[index] for index in used]
    for user in users:
        user.inputs = [new_indices[index] for index in user.inputs]
        user.outputs = [new_indices[index] for index in user.outputs]


def _name_tensor(graph: schema.SubGraphT, index: int) -> schema.TensorMapT:
    entry = schema.TensorMapT()
    entry.name, entry.tensorIndex = graph.tensors[index].name, index
    return entry
