"""Networks in Keras. This needs the TensorFlow environment."""

from collections.abc import Callable
from typing import Any

import keras
from keras import layers, ops

_CLASS_COUNT = 1000


def _make_image_input(image_size: int) -> Any:
    return keras.Input((image_size, image_size, 3), batch_size=1)


def _add_batch_norm(x: Any, activation: str | None) -> Any:
    return layers.Activation(activation)(layers.BatchNormalization()(x))


def _add_conv_block(
    x: Any, channel_count: int, kernel_size: int, stride: int = 1, activation: str | None = "relu"
) -> Any:
    return _add_batch_norm(layers.Conv2D(channel_count, kernel_size, stride, "same", use_bias=False)(x), activation)


def _add_classifier(x: Any, data_format: str | None = None) -> Any:
    return layers.Dense(_CLASS_COUNT, "softmax")(layers.GlobalAveragePooling2D(data_format)(x))


def _build_efficientnet_lite0() -> Any:
    image = _make_image_input(224)
    x = _add_conv_block(image, 32, 3, 2, "relu6")
    # The kernel size, stride, output channel count and block count of each stage.
    stages = [
        (3, 1, 16, 1),
        (3, 2, 24, 2),
        (5, 2, 40, 2),
        (3, 2, 80, 3),
        (5, 1, 112, 3),
        (5, 2, 192, 4),
        (3, 1, 320, 1),
    ]
    for stage, (kernel_size, stride, channel_count, block_count) in enumerate(stages):
        for block in range(block_count):
            y = _add_conv_block(x, 6 * x.shape[-1], 1, 1, "relu6") if stage else x
            y = _add_batch_norm(
                layers.DepthwiseConv2D(kernel_size, 1 if block else stride, "same", use_bias=False)(y), "relu6"
            )
            y = _add_conv_block(y, channel_count, 1, 1, None)
            x = x + y if block else y
    return keras.Model(image, _add_classifier(_add_conv_block(x, 1280, 1, 1, "relu6")))


def _add_nearest_upsampling(x: Any) -> Any:
    return layers.Resizing(2 * x.shape[1], 2 * x.shape[2], "nearest")(x)


def _build_yolo(activation: str, upsample: Callable[[Any], Any]) -> Any:
    """Builds a detector of the size of YOLOv5n, whose three heads are concatenated into one list of boxes."""

    def add_conv(x: Any, channel_count: int, kernel_size: int = 1) -> Any:
        return _add_conv_block(x, channel_count, kernel_size, 1, activation)

    def add_downsampling(x: Any, channel_count: int, kernel_size: int = 3) -> Any:
        x = layers.ZeroPadding2D((kernel_size - 1) // 2)(x)
        return _add_batch_norm(layers.Conv2D(channel_count, kernel_size, 2, use_bias=False)(x), activation)

    def add_csp_block(inputs: list[Any], channel_count: int, block_count: int = 1) -> Any:
        x = inputs[0] if len(inputs) == 1 else layers.concatenate(inputs)
        y = add_conv(x, channel_count // 2)
        for _ in range(block_count):
            z = add_conv(add_conv(y, channel_count // 2), channel_count // 2, 3)
            y = y + z if len(inputs) == 1 else z
        return add_conv(layers.concatenate([y, add_conv(x, channel_count // 2)]), channel_count)

    image = _make_image_input(320)
    stride_8 = add_csp_block(
        [add_downsampling(add_csp_block([add_downsampling(add_downsampling(image, 16, 6), 32)], 32), 64)], 64, 2
    )
    stride_16 = add_csp_block([add_downsampling(stride_8, 128)], 128, 3)
    pools = [add_conv(add_csp_block([add_downsampling(stride_16, 256)], 256), 128)]
    for _ in range(3):
        pools.append(layers.MaxPooling2D(5, 1, "same")(pools[-1]))
    stride_32 = add_conv(add_conv(layers.concatenate(pools), 256), 128)
    stride_16 = add_conv(add_csp_block([upsample(stride_32), stride_16], 128), 64)
    heads = [add_csp_block([upsample(stride_16), stride_8], 64)]
    heads.append(add_csp_block([add_downsampling(heads[-1], 64), stride_16], 128))
    heads.append(add_csp_block([add_downsampling(heads[-1], 128), stride_32], 256))
    boxes = [ops.reshape(layers.Conv2D(255, 1, activation="sigmoid")(head), (1, -1, 85)) for head in heads]
    return keras.Model(image, layers.concatenate(boxes, axis=1))


def _build_unet() -> Any:
    image = x = _make_image_input(128)
    skips = []
    for channel_count in (16, 32, 64, 128):
        skips.append(_add_conv_block(_add_conv_block(x, channel_count, 3), channel_count, 3))
        x = layers.MaxPooling2D()(skips[-1])
    x = _add_conv_block(x, 256, 3)
    for level, skip in enumerate(reversed(skips)):
        channel_count = skip.shape[-1]
        x = layers.Conv2DTranspose(channel_count, 2 + level % 2, 2, "same")(x)  # alternate 2x2 and 3x3 kernels
        x = _add_conv_block(_add_conv_block(layers.concatenate([x, skip]), channel_count, 3), channel_count, 3)
    return keras.Model(image, layers.Conv2D(3, 1)(x))


def _build_transformer() -> Any:
    """Builds a four-layer encoder over 128 token embeddings."""
    token_count = 128
    hidden_size = 256
    head_count = 4

    def add_projection(x: Any) -> Any:
        return ops.transpose(ops.reshape(layers.Dense(hidden_size)(x), (1, token_count, head_count, -1)), (0, 2, 1, 3))

    embedded = x = keras.Input((token_count, hidden_size), batch_size=1)
    for _ in range(4):
        y = layers.LayerNormalization()(x)
        scores = (
            ops.matmul(add_projection(y), ops.transpose(add_projection(y), (0, 1, 3, 2)))
            * (hidden_size / head_count) ** -0.5
        )
        y = ops.transpose(ops.matmul(ops.softmax(scores), add_projection(y)), (0, 2, 1, 3))
        x = x + layers.Dense(hidden_size)(ops.reshape(y, (1, token_count, hidden_size)))
        x = x + layers.Dense(hidden_size)(layers.Dense(4 * hidden_size, "gelu")(layers.LayerNormalization()(x)))
    return keras.Model(embedded, layers.LayerNormalization()(x))


def _build_keras_attention() -> Any:
    """Builds an encoder from Keras's MultiHeadAttention, which is converted from einsums."""

    def add_rms_norm(x: Any) -> Any:
        # LayerNormalization is converted to SQUARED_DIFFERENCE, which LiteRT cannot run in int16.
        return x * ops.rsqrt(ops.mean(x * x, -1, keepdims=True) + 1e-6)

    embedded = x = keras.Input((256, 128), batch_size=1)
    for _ in range(2):
        attended = layers.MultiHeadAttention(num_heads=4, key_dim=32)(x, x)
        x = add_rms_norm(x + attended)
        x = add_rms_norm(x + layers.Dense(128)(layers.Dense(256, "gelu")(x)))
    return keras.Model(embedded, x)


def _build_nchw_export() -> Any:
    """Builds inverted residual blocks as exported from ONNX: each convolution has a PAD and two TRANSPOSEs."""

    def add_conv(x: Any, layer: Any, activation: str | None = "relu6") -> Any:
        if padding := layer.kernel_size[0] // 2:
            x = ops.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
        x = layers.BatchNormalization()(layer(ops.transpose(x, (0, 2, 3, 1))))
        return layers.Activation(activation)(ops.transpose(x, (0, 3, 1, 2)))

    image = keras.Input((3, 160, 160), batch_size=1)
    x = add_conv(image, layers.Conv2D(16, 3, 2))
    for channel_count, block_count in ((24, 2), (32, 3), (64, 4), (160, 3)):
        for block in range(block_count):
            y = add_conv(add_conv(x, layers.Conv2D(6 * x.shape[1], 1)), layers.DepthwiseConv2D(3, 1 if block else 2))
            y = add_conv(y, layers.Conv2D(channel_count, 1), None)
            x = x + y if block else y
    return keras.Model(image, _add_classifier(add_conv(x, layers.Conv2D(1280, 1)), "channels_first"))


def _make_application_builder(name: str, image_size: int = 224, **options: Any) -> Callable[[], Any]:
    def build() -> Any:
        return getattr(keras.applications, name)(
            weights=None, input_shape=(image_size, image_size, 3), input_tensor=_make_image_input(image_size), **options
        )

    return build


# The builder function and the quantization schemes of each network.
NETWORKS: dict[str, tuple[Callable[[], Any], str]] = {
    "mobilenet_v3_small": (_make_application_builder("MobileNetV3Small", include_preprocessing=False), "int8 float"),
    "mobilenet_v3_large": (_make_application_builder("MobileNetV3Large", include_preprocessing=False), "int8"),
    "efficientnet_lite0": (_build_efficientnet_lite0, "int8 float"),
    "yolo_silu": (lambda: _build_yolo("silu", _add_nearest_upsampling), "int8 float"),
    "unet": (_build_unet, "int8 float int16"),
    "transformer": (_build_transformer, "int8 float hybrid"),
    "keras_attention": (_build_keras_attention, "float int8 int16"),
    "nchw_export": (_build_nchw_export, "int8 float"),
    "mobilenet_v2_small": (_make_application_builder("MobileNetV2", 128, alpha=0.5), "int16 hybrid"),
    "resnet50": (_make_application_builder("ResNet50"), "int8"),
    "efficientnet_b0": (_make_application_builder("EfficientNetB0"), "int8"),
    # UpSampling2D is converted to TILE.
    "yolo_leaky": (lambda: _build_yolo("leaky_relu", layers.UpSampling2D()), "int8"),
}
