"""Runs a model in MediaPipe's InferenceCalculator, which has the kernels of its transform operators.

The model must have one float32 input, of shape [1, N, 1, 1], and one float32 output, which is returned as a vector.
"""

import importlib.util
import sys
import tempfile
import types
from typing import Any

import numpy as np

from oracle.worker import Arrays, serve

_GRAPH = """
input_stream: "matrix"
output_stream: "floats"
node { calculator: "TfLiteCustomOpResolverCalculator" output_side_packet: "OP_RESOLVER:resolver" }
node { calculator: "TensorConverterCalculator" input_stream: "MATRIX:matrix" output_stream: "TENSORS:inputs" }
node {
  calculator: "InferenceCalculator" input_stream: "TENSORS:inputs" output_stream: "TENSORS:outputs"
  input_side_packet: "OP_RESOLVER:resolver"
  options { [mediapipe.InferenceCalculatorOptions.ext] { model_path: "%s" delegate { tflite {} } } }
}
node { calculator: "TensorsToFloatsCalculator" input_stream: "TENSORS:outputs" output_stream: "FLOATS:floats" }
"""


def _import_bindings() -> Any:
    # An empty package replaces mediapipe/__init__.py, which imports OpenCV, Matplotlib and JAX.
    spec = importlib.util.find_spec("mediapipe")
    if spec is None or spec.submodule_search_locations is None:
        raise ModuleNotFoundError("mediapipe")
    sys.modules["mediapipe"] = types.ModuleType("mediapipe")
    sys.modules["mediapipe"].__path__ = list(spec.submodule_search_locations)
    return importlib.import_module("mediapipe.python")


def _run_samples(bindings: Any, model: bytes, _kernels: str, inputs: list[Any]) -> Arrays:
    outputs = []
    with tempfile.NamedTemporaryFile(suffix=".tflite") as file:
        file.write(model)
        file.flush()
        graph = bindings.CalculatorGraph(graph_config=_GRAPH % file.name)
        graph.observe_output_stream(
            "floats", lambda _, packet: outputs.append(bindings.packet_getter.get_float_list(packet))
        )
        graph.start_run()
        for timestamp, sample in enumerate(inputs[0]):
            packet = bindings.packet_creator.create_matrix(np.array(sample, np.float32).reshape(-1, 1))
            graph.add_packet_to_input_stream(stream="matrix", packet=packet, timestamp=timestamp)
        graph.close()
    return [np.array(outputs, np.float32)]


if __name__ == "__main__":
    _bindings = _import_bindings()
    serve(lambda *request: _run_samples(_bindings, *request))
