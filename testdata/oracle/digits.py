"""Trains the classifier in testdata/digits: `python -m oracle.digits`, in the TensorFlow environment.

The data is scikit-learn's copy of Optical Recognition of Handwritten Digits (E. Alpaydin and C. Kaynak, 1998).
"""

import io
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits
from tensorflow.lite.tools import flatbuffer_utils

from oracle.case import Array, Case
from oracle.convert import convert_model, quantize_input

_OUTPUT_DIRECTORY = Path(__file__).parent.parent / "digits"
_LABELS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_LABEL_FILE = "labels.txt"
_TEST_IMAGE_COUNT = 100
_CALIBRATION_IMAGE_COUNT = 100
_CASE_SAMPLE_COUNT = 10
_SAMPLE_DIGIT = 7
_MAX_PIXEL_VALUE = 255.0
_NORMALIZATION_OPTIONS, _TENSOR_AXIS_LABELS = 1, 2  # enum values of the TFLite metadata schema


def _train_model(images: Array, labels: Array) -> Any:
    keras.utils.set_random_seed(0)
    tf.config.experimental.enable_op_determinism()
    layers = [
        keras.layers.Conv2D(16, 3, padding="same", activation="relu"),
        keras.layers.DepthwiseConv2D(3, padding="same", activation="relu"),
        keras.layers.Conv2D(16, 1, activation="relu"),
        keras.layers.MaxPooling2D(),
        keras.layers.Reshape((256,)),
        keras.layers.Dense(len(_LABELS), "softmax"),
    ]
    trained = keras.Sequential([keras.Input(images.shape[1:]), *layers])
    trained.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy")
    trained.fit(images, labels, epochs=12, verbose=0)
    return keras.Sequential([keras.Input(images.shape[1:], batch_size=1), *layers])


def _build_metadata() -> bytes:
    """Returns a TFLITE_METADATA buffer with the input normalization and the name of the label file."""
    builder = flatbuffers.Builder()

    def build_table(offsets: dict[int, int], enum_values: dict[int, int] | None = None) -> int:
        builder.StartObject(max(offsets | (enum_values or {})) + 1)
        for slot, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for slot, code in (enum_values or {}).items():
            builder.PrependUint8Slot(slot, code, 0)
        return int(builder.EndObject())

    def build_singleton_vector(item: int) -> int:
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(item)
        return int(builder.EndVector())

    mean, std = (builder.CreateNumpyVector(np.array([value], np.float32)) for value in (0, _MAX_PIXEL_VALUE))
    input_metadata = build_table(
        {4: build_singleton_vector(build_table({1: build_table({0: mean, 1: std})}, {0: _NORMALIZATION_OPTIONS}))}
    )
    output_metadata = build_table(
        {6: build_singleton_vector(build_table({0: builder.CreateString(_LABEL_FILE)}, {2: _TENSOR_AXIS_LABELS}))}
    )
    builder.Finish(
        build_table(
            {
                3: build_singleton_vector(
                    build_table({2: build_singleton_vector(input_metadata), 3: build_singleton_vector(output_metadata)})
                )
            }
        ),
        file_identifier=b"M001",
    )
    return bytes(builder.Output())


def _add_metadata(content: bytes) -> bytes:
    """Names the input and output, and embeds the normalization and the labels."""
    schema = flatbuffer_utils.schema_fb
    model = flatbuffer_utils.convert_bytearray_to_object(content)
    graph = model.subgraphs[0]
    signature = model.signatureDefs[0]
    for name, entry in (("picture", signature.inputs[0]), ("digit", signature.outputs[0])):
        entry.name = graph.tensors[entry.tensorIndex].name = name
    metadata = schema.MetadataT()
    buffer = schema.BufferT()
    metadata.name = "TFLITE_METADATA"
    metadata.buffer = len(model.buffers)
    buffer.data = np.frombuffer(_build_metadata(), np.uint8)
    model.metadata.append(metadata)
    model.buffers.append(buffer)
    file = io.BytesIO(flatbuffer_utils.convert_object_to_bytearray(model))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo(_LABEL_FILE), "\n".join(_LABELS) + "\n")
    return file.getvalue()


def _save_sample(images: Array, labels: Sequence[int]) -> None:
    sample = images[list(labels).index(_SAMPLE_DIGIT)]
    np.save(_OUTPUT_DIRECTORY / "seven.npy", sample[None])
    (_OUTPUT_DIRECTORY / "seven.png").write_bytes(
        tf.io.encode_png((sample * _MAX_PIXEL_VALUE).round().astype(np.uint8)).numpy()
    )


def main() -> None:
    """Writes both models as cases without outputs, and the sample files."""
    data = load_digits()
    # Round to 8 bits, so that a PNG file represents an image exactly.
    images = (np.round(data.images[..., None] / 16 * _MAX_PIXEL_VALUE) / _MAX_PIXEL_VALUE).astype(np.float32)
    training_split = slice(-_TEST_IMAGE_COUNT)
    test_split = slice(-_TEST_IMAGE_COUNT, None)
    model = _train_model(images[training_split], data.target[training_split])
    for scheme in ("float", "int8"):
        content = _add_metadata(convert_model(model, scheme, images[:_CALIBRATION_IMAGE_COUNT]))
        Case(scheme, content, [quantize_input(content, images[test_split][:_CASE_SAMPLE_COUNT, None])], {}).write(
            _OUTPUT_DIRECTORY
        )
    np.save(_OUTPUT_DIRECTORY / "pictures.npy", images[test_split])
    np.save(_OUTPUT_DIRECTORY / "answers.npy", data.target[test_split].astype(np.uint8))
    _save_sample(images[test_split], data.target[test_split])


if __name__ == "__main__":
    main()
