"""Initializes the Keras networks with realistic weights and converts them to TFLite."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from benchmarks.models.networks import NETWORKS
from oracle.case import Case
from oracle.convert import convert_model, quantize_input

_CALIBRATION_SAMPLE_COUNT = 3


def _generate_inputs(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Returns values in [-1, 1] with a low-frequency component, so that average pooling does not cancel them."""
    high_frequency = rng.uniform(-0.4, 0.4, (_CALIBRATION_SAMPLE_COUNT, *shape))
    low_frequency = rng.uniform(-0.6, 0.6, (_CALIBRATION_SAMPLE_COUNT, *(min(size, 5) for size in shape)))
    for axis, size in enumerate(shape, 1):
        low_frequency = low_frequency.take(np.arange(size) * low_frequency.shape[axis] // size, axis)
    return np.asarray(high_frequency + low_frequency, np.float32)


def _initialize_weights(model: Any, rng: np.random.Generator, inputs: NDArray[np.float32]) -> None:
    """Imitates trained parameters, so that activations neither vanish nor saturate and no operator is optimized out."""
    for weight in model.trainable_weights:
        if weight.name == "gamma":
            weight.assign(rng.uniform(0.5, 1.2, weight.shape))
        elif weight.name in ("beta", "bias"):
            weight.assign(rng.normal(0.1, 0.2, weight.shape))
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0  # use the statistics of the next batch as the moving averages
            layer.epsilon = 1e-5
    model(inputs[:1], training=True)
    if len(model.output_shape) == 2:
        classifier_weights = next(weight for weight in reversed(model.trainable_weights) if weight.name == "kernel")
        classifier_weights.assign(classifier_weights * 6)  # otherwise every class probability quantizes to 0


def generate_converted_cases(name: str) -> Iterator[Case]:
    """Yields one case of the network `name` for each of its quantization schemes."""
    build, schemes = NETWORKS[name]
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    model = build()
    inputs = _generate_inputs(rng, model.input_shape[1:])
    if any(isinstance(layer, keras.layers.Rescaling) for layer in model.layers):
        inputs = (inputs + 1) * np.float32(127.5)
    _initialize_weights(model, rng, inputs)
    for scheme in schemes.split():
        with contextlib.redirect_stdout(io.StringIO()):  # Keras lists every weight that it saves
            content = convert_model(model, scheme, inputs)
        yield Case(f"{name}_{scheme}", content, [quantize_input(content, inputs[:1, None])], {})
