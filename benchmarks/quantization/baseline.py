"""Quantizes one model with one baseline: `baseline.py ALGORITHM RECIPE FLOAT OUTPUT INPUT.npy...`.

It is a script without project imports, because TensorFlow may need another Python environment.
"""

import sys
from pathlib import Path

import numpy as np


def _quantize_with_tensorflow(recipe: str, model: bytes, samples: list[tuple[np.ndarray, ...]]) -> bytes:
    """Applies the steps of TFLiteConverter that follow the conversion to a float model."""
    from tensorflow.lite.python import convert
    from tensorflow.lite.python.optimize import calibrator

    if recipe != "static_wi8_ai8":
        raise ValueError(f"the converter cannot apply {recipe} to a .tflite file")
    calibrated = calibrator.Calibrator(model).calibrate(lambda: (list(sample) for sample in samples))
    return bytes(convert.mlir_quantize(calibrated, fully_quantize=True))


def _quantize_with_ai_edge(algorithm: str, recipe: str, model: bytes, samples: list[tuple[np.ndarray, ...]]) -> bytes:
    """Applies `algorithm` to the operators that support it, and min/max to the others."""
    import ai_edge_quantizer.recipe
    from ai_edge_litert.interpreter import Interpreter

    build_rules = getattr(ai_edge_quantizer.recipe, recipe)
    quantizer = ai_edge_quantizer.Quantizer(bytearray(model))
    quantizer.load_quantization_recipe([*build_rules(), build_rules(algorithm_key=algorithm)[0] | {"regex": "."}])
    statistics = None
    if quantizer.need_calibration:
        interpreter = Interpreter(model_content=model)
        key = next(iter(interpreter.get_signature_list()))
        names = {d["index"]: name for name, d in interpreter.get_signature_runner(key).get_input_details().items()}
        input_names = [names[detail["index"]] for detail in interpreter.get_input_details()]
        data = [dict(zip(input_names, sample, strict=True)) for sample in samples]
        statistics = quantizer.calibrate({key: data}, num_threads=1)
    return bytes(quantizer.quantize(statistics).quantized_model)


def main() -> None:
    algorithm, recipe, float_path, output_path, *input_paths = sys.argv[1:]
    model = Path(float_path).read_bytes()
    samples = list(zip(*(np.load(path) for path in input_paths), strict=True))
    if algorithm == "tensorflow":
        quantized = _quantize_with_tensorflow(recipe, model, samples)
    else:
        quantized = _quantize_with_ai_edge(algorithm, recipe, model, samples)
    Path(output_path).write_bytes(quantized)


if __name__ == "__main__":
    main()
