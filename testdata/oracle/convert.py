"""Wraps the TensorFlow Lite converter. Requires the TensorFlow environment."""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray


def convert_model(model: Any, scheme: str, calibration: NDArray[Any]) -> bytes:
    """Converts a Keras model. `scheme` is float, hybrid, int8 or int16; the last two also set the I/O type."""
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if scheme != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if scheme in ("int8", "int16"):
        ops_set = tf.lite.OpsSet
        int16_ops = ops_set.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [ops_set.TFLITE_BUILTINS_INT8 if scheme == "int8" else int16_ops]
        converter.inference_input_type = converter.inference_output_type = tf.as_dtype(scheme)
        converter.representative_dataset = lambda: ([sample[None]] for sample in calibration)
    return bytes(converter.convert())


def quantize_input(model: bytes, float_values: NDArray[Any]) -> NDArray[Any]:
    """Quantizes `float_values` for the first input of `model`, or returns them unchanged if it is float."""
    details = tf.lite.Interpreter(model_content=model).get_input_details()[0]
    scale, zero_point = details["quantization"]
    if not scale:
        return float_values
    dtype = tf.as_dtype(details["dtype"])
    return np.asarray(np.clip(np.round(float_values / scale) + zero_point, dtype.min, dtype.max), details["dtype"])
