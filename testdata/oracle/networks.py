"""Converts random Keras networks with a dynamic batch size, as cases without outputs.

Usage, in the TensorFlow environment: `python -m oracle.networks SEED COUNT OUT`. The converter computes the sizes of
such networks from SHAPE, which one-operator models never do.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from oracle.case import Case
from oracle.convert import convert_model, quantize_input

_SCHEMES = ("int8", "int16")
_SAMPLE_COUNT = 2
_CALIBRATION_SAMPLE_COUNT = 8


def _build_network(rng: np.random.Generator, input_shape: tuple[int, ...]) -> Any:
    """Returns a network that has each kind of block once, in random order."""
    layers = tf.keras.layers

    def sample_channel_count() -> int:
        return int(rng.integers(2, 20))

    def add_residual(x: Any) -> Any:
        return layers.Add()([x, layers.DepthwiseConv2D(3, padding="same", bias_initializer="random_normal")(x)])

    def add_squeeze_excitation(x: Any) -> Any:
        gate = layers.Dense(x.shape[-1], activation="sigmoid")(layers.GlobalAveragePooling2D()(x))
        return layers.Multiply()([x, layers.Reshape((1, 1, -1))(gate)])

    def add_resize(x: Any) -> Any:
        resize = layers.Lambda(
            lambda y: tf.image.resize(y, tf.shape(y)[1:3] + 3), (x.shape[1] + 3, x.shape[2] + 3, x.shape[3])
        )
        return resize(x)

    blocks = [
        add_residual,
        add_squeeze_excitation,
        add_resize,
        layers.Conv2D(sample_channel_count(), 3, 2, "same", activation="relu", bias_initializer="random_normal"),
        layers.Conv2DTranspose(sample_channel_count(), 3, 2, "same", bias_initializer="random_normal"),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.MaxPooling2D(padding="same"),
    ]
    x = network_input = layers.Input(input_shape)
    for index in rng.permutation(len(blocks)):
        x = blocks[index](x)
    probabilities = layers.Dense(sample_channel_count(), activation="softmax")(layers.Flatten()(x))
    return tf.keras.Model(network_input, [x, probabilities])


def main() -> None:
    """Writes COUNT networks in each quantization scheme."""
    seed, count, output_directory = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    rng = np.random.default_rng(seed)
    tf.keras.utils.set_random_seed(seed)
    for index in range(count):
        input_shape = tuple(int(size) for size in rng.integers(3, 10, 3))
        network = _build_network(rng, input_shape)
        calibration = rng.normal(size=(_CALIBRATION_SAMPLE_COUNT, *input_shape)).astype(np.float32)
        for scheme in _SCHEMES:
            model = convert_model(network, scheme, calibration)
            inputs = [quantize_input(model, calibration[:_SAMPLE_COUNT, None])]
            Case(f"network_{scheme}_{index}", model, inputs, {}).write(output_directory)


if __name__ == "__main__":
    main()
