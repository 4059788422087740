"""Runs ai-edge-quantizer with the equivalents of the `tflrun quantize` options, and reads quantized weights.

`python -m oracle.quantizer_baseline FLOAT OUT VARIANT,... [INPUT.npy...]` writes each result to OUT/VARIANT.tflite.
A variant may also be the stem of a JSON recipe in OUT.
"""

import json
import sys
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_quantizer import recipe

from oracle.builder import Array, get_operator_names, get_type_name
from oracle.quantized import generate_calibration_data, quantize

_RECIPES = [
    "static_wi8_ai8",
    "static_wi8_ai16",
    "dynamic_wi8_afp32",
    "dynamic_wi4_afp32",
    "weight_only_wi8_afp32",
    "weight_only_wi4_afp32",
]
# The ai-edge-quantizer granularity and the tflrun flags of each variant, which is named RECIPE or RECIPE.SUFFIX.
VARIANTS = {
    **{name: ("CHANNELWISE", ["--recipe", name]) for name in _RECIPES},
    **{f"{name}.tensor": ("TENSORWISE", ["--recipe", name, "--per-tensor"]) for name in _RECIPES},
    "dynamic_wi4_afp32.block32": ("BLOCKWISE_32", ["--recipe", "dynamic_wi4_afp32", "--block-size", "32"]),
}
_WEIGHTED_OPERATORS = {
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "TRANSPOSE_CONV",
    "FULLY_CONNECTED",
    "EMBEDDING_LOOKUP",
    "BATCH_MATMUL",
}


def run_baseline_quantizer(original: bytes, variant: str, inputs: list[Array]) -> bytes:
    """Quantizes `original`, calibrating its main subgraph on `inputs`, which have a leading sample axis."""
    rules = getattr(recipe, variant.partition(".")[0])()
    for rule in rules:
        rule["op_config"]["weight_tensor_config"]["granularity"] = VARIANTS[variant][0]
    model = schema.ModelT.InitFromPackedBuf(original)
    main_graph = model.subgraphs[0]
    if _upgrade_legacy_model(model):
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return run_baseline_quantizer(bytes(builder.Output()), variant, inputs)
    data = generate_calibration_data(model)
    ranks = [
        0 if main_graph.tensors[index].shape is None else len(main_graph.tensors[index].shape)
        for index in main_graph.inputs
    ]
    for signature in model.signatureDefs or ():
        if signature.subgraphIndex == 0 and inputs:
            input_indices = {
                entry.name.decode(): list(main_graph.inputs).index(entry.tensorIndex) for entry in signature.inputs
            }
            data[signature.signatureKey.decode()] = [
                {
                    name: np.array(inputs[index][sample_index], ndmin=ranks[index])
                    for name, index in input_indices.items()
                }
                for sample_index in range(len(inputs[0]))
            ]
    return quantize(original, rules, data)


def try_baseline_quantizer(original: bytes, variant: str, inputs: list[Array]) -> bytes | str:
    """Returns the result of run_baseline_quantizer, or its error message."""
    try:
        return run_baseline_quantizer(original, variant, inputs)
    except Exception as error:
        return " ".join(f"{type(error).__name__} {error}".split())


def _upgrade_legacy_model(model: Any) -> bool:
    """Adds a missing signature and `builtinCode` fields to `model`, and returns whether it changed.

    ai-edge-quantizer calibrates only through a signature, and reads an operator that has only `deprecatedBuiltinCode`
    as ADD.
    """

    def build_tensor_maps(indices: list[int], prefix: str) -> list[Any]:
        return [
            schema.TensorMapT(name=f"{prefix}_{position}", tensorIndex=index) for position, index in enumerate(indices)
        ]

    main_graph = model.subgraphs[0]
    changed = not model.signatureDefs
    if changed:
        inputs = build_tensor_maps(main_graph.inputs, "input")
        outputs = build_tensor_maps(main_graph.outputs, "output")
        model.signatureDefs = [schema.SignatureDefT(inputs=inputs, outputs=outputs, signatureKey="main")]
    for code in model.operatorCodes or ():
        if code.builtinCode < code.deprecatedBuiltinCode:
            code.builtinCode = code.deprecatedBuiltinCode
            changed = True
    return changed


def _read_quantized_values(model: Any, tensor: Any) -> Array:
    data = np.frombuffer(bytes(model.buffers[tensor.buffer].data), np.int8)
    if get_type_name(tensor.type) == "int4":
        data = np.stack([(data << 4) >> 4, data >> 4], axis=-1).ravel()[: np.prod(tensor.shape)]
    return data.reshape(tensor.shape)


def read_quantized_weights(model_bytes: bytes) -> dict[tuple[int, str], tuple[Array, Array]]:
    """Returns each layer's scales and one row of quantized values per scale, by subgraph index and output name."""
    model = schema.ModelT.InitFromPackedBuf(model_bytes)
    weights = {}
    names = get_operator_names(model)
    for buffer in model.buffers:
        # Except in small models, ai-edge-quantizer appends the buffers after the FlatBuffer.
        if buffer.offset > 1:
            buffer.data = model_bytes[buffer.offset : buffer.offset + buffer.size]
    for subgraph_index, graph in enumerate(model.subgraphs):
        dequantize_inputs = {}
        for operator in graph.operators or ():
            if names[operator.opcodeIndex] == "DEQUANTIZE":
                dequantize_inputs[operator.outputs[0]] = operator.inputs[0]
            if names[operator.opcodeIndex] not in _WEIGHTED_OPERATORS:
                continue
            tensor = graph.tensors[dequantize_inputs.get(operator.inputs[1], operator.inputs[1])]
            if get_type_name(tensor.type) not in ("int8", "int4") or model.buffers[tensor.buffer].data is None:
                continue
            quantization = tensor.quantization
            quantized_values = _read_quantized_values(model, tensor)
            if quantization.details is not None:
                scale_bytes = model.buffers[graph.tensors[quantization.details.scales].buffer].data
                scales = np.frombuffer(bytes(scale_bytes), np.float16)
            else:
                scales = np.asarray(quantization.scale)
                quantized_values = np.moveaxis(
                    quantized_values, quantization.quantizedDimension if scales.size > 1 else 0, 0
                )
            name = (graph.tensors[operator.outputs[0]].name or b"").decode().removesuffix("_linear")
            weights[subgraph_index, name] = scales, quantized_values.reshape(scales.size, -1)
    return weights


def main() -> None:
    """Quantizes the model named on the command line under each variant."""
    source, directory, variants, *files = sys.argv[1:]
    for variant in variants.split(","):
        original = Path(source).read_bytes()
        if variant in VARIANTS:
            result = run_baseline_quantizer(original, variant, [np.load(file) for file in files])
        else:
            result = quantize(original, json.loads(Path(directory, f"{variant}.json").read_text()), {})
        Path(directory, f"{variant}.tflite").write_bytes(result)


if __name__ == "__main__":
    main()
