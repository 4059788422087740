"""Times `tflrun compare` against ai-edge-quantizer's validation: `python -m benchmarks.validation QUANT FLOAT`.

Both get the same seeded inputs. tflrun's time is that of its entire process; the validator's excludes its imports.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_quantizer import model_validator


def main() -> None:
    """Prints both times and their ratio."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("quantized", type=Path)
    parser.add_argument("original", type=Path, metavar="float")
    parser.add_argument("--steps", type=int, default=1000)
    args = parser.parse_args()
    models = [_add_signature(path) for path in (args.original, args.quantized)]
    shape = Interpreter(model_content=models[0]).get_input_details()[0]["shape"]
    samples = np.random.default_rng(0).random((args.steps, *shape), np.float32)

    with tempfile.TemporaryDirectory() as directory:
        binary = Path(directory, "tflrun")
        inputs = Path(directory, "inputs.npy")
        subprocess.run(["go", "build", "-o", binary, "./cmd/tflrun"], cwd=Path(__file__).parent.parent, check=True)
        np.save(inputs, samples)
        start = time.perf_counter()
        subprocess.run([binary, "compare", args.quantized, inputs, "--float", args.original], check=True)
        tflrun_seconds = time.perf_counter() - start

    start = time.perf_counter()
    data = {"main": [{"x": sample} for sample in samples]}
    model_validator.compare_model(models[0], models[1], data, num_threads=os.cpu_count() or 1)
    validator_seconds = time.perf_counter() - start
    print(
        f"\n{args.steps} samples: tflrun {tflrun_seconds:.2f} s, ai-edge-quantizer {validator_seconds:.2f} s, "
        f"ratio {tflrun_seconds / validator_seconds:.3f}"
    )


def _add_signature(path: Path) -> bytes:
    """Returns the single-input model at `path` with the signature and I/O tensor names that the validator needs."""
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    graph = model.subgraphs[0]
    signature = schema.SignatureDefT()
    signature.signatureKey = "main"
    signature.inputs = []
    signature.outputs = []
    for tensor_maps, prefix, tensor_indices in (
        (signature.inputs, "x", graph.inputs),
        (signature.outputs, "y", graph.outputs),
    ):
        for position, tensor_index in enumerate(tensor_indices):
            tensor_map = schema.TensorMapT()
            tensor_map.name = f"{prefix}{position or ''}"
            tensor_map.tensorIndex = int(tensor_index)
            graph.tensors[tensor_index].name = tensor_map.name
            tensor_maps.append(tensor_map)
    model.signatureDefs = [signature]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


if __name__ == "__main__":
    main()
