"""The custom operators of MediaPipe's segmentation models, which XNNPACK runs, and of its face mesh."""

import math
import struct
from array import array

import numpy as np
from flatbuffers import flexbuffers

from oracle.builder import Operator, Shape, Tensor
from oracle.families.weights import make_weights_and_bias
from oracle.families.window import VALID, Window, make_window_input, sample_window
from oracle.model_generator import ModelGenerator, make_constant, make_tensor_like, register_generator


def _pack_options(window: Window, is_pooling: bool) -> bytes:
    fields = [window.padding + 1, *window.strides[::-1], *([*window.sizes[::-1], 0, 0, 0, 0, 0] if is_pooling else [])]
    return struct.pack(f"<{len(fields)}i", *fields)


def _sample_nonoverlapping_window(gen: ModelGenerator) -> Window:
    sizes = gen.choose(
        [2, 2], [gen.sample_int(1, 4), gen.sample_int(2, 4)], [gen.sample_int(2, 4), gen.sample_int(1, 4)]
    )
    return Window(gen.sample_int(0, 1), sizes, sizes, [1, 1])


@register_generator("Convolution2DTransposeBias", "float32 float32_weights_float16")
def _generate_transpose_conv_bias(gen: ModelGenerator) -> None:
    window = sample_window(gen, dilated=False)
    input_channel_count = min(gen.sample_channel_count(5), 70)
    output_channel_count = min(gen.sample_channel_count(4), 70)
    # XNNPACK does not support a stride larger than the kernel size.
    window.strides = [min(pair) for pair in zip(window.strides, window.sizes, strict=True)]
    output_shape = make_window_input(gen, window, output_channel_count).shape
    x = gen.make_input((output_shape[0], *window.get_output_sizes(output_shape[1:3]), input_channel_count))
    weights, bias, _ = make_weights_and_bias(
        gen, x, (output_channel_count, *window.sizes, input_channel_count), 0, input_channel_count, needs_bias=True
    )
    gen.add_tested_operator([x, weights, bias], gen.make_tensor(output_shape), _pack_options(window, is_pooling=False))


@register_generator("MaxPoolingWithArgmax2D", "float32 float32_tied")
def _generate_argmax_pool(gen: ModelGenerator) -> None:
    window = _sample_nonoverlapping_window(gen)
    x = make_window_input(gen, window, gen.sample_channel_count(5))
    if gen.has_tag("tied") and x.input_data is not None:
        x.input_data = np.floor(x.input_data)
    shape = (x.shape[0], *window.get_output_sizes(x.shape[1:3]), x.shape[3])
    outputs = [gen.make_tensor(shape), gen.make_tensor(shape)]
    gen.graph.operators.append(Operator(gen.operator, [x], outputs, _pack_options(window, is_pooling=True)))


@register_generator("MaxUnpooling2D", "float32")
def _generate_unpool(gen: ModelGenerator) -> None:
    window = _sample_nonoverlapping_window(gen)
    window.padding = VALID
    height, width = window.sizes
    x = gen.make_input((gen.choose(1, 1, 2), gen.sample_size(3, 9), gen.sample_size(3, 9), gen.sample_channel_count(5)))
    window_indices = gen.make_fixed_input(gen.sample_values(x.shape, "int32", (0, height * width - 1)).view(np.float32))
    output = gen.make_tensor((x.shape[0], x.shape[1] * height, x.shape[2] * width, x.shape[3]))
    gen.add_tested_operator([x, window_indices], output, _pack_options(window, is_pooling=True))


def _add_reshape(gen: ModelGenerator, x: Tensor, shape: Shape) -> Tensor:
    return gen.graph.add_operator("RESHAPE", [x, make_constant(np.int32(shape))], make_tensor_like(x, shape))


def _add_transform_operator(
    gen: ModelGenerator, input_shape: Shape, constants: list[Tensor], output_shape: Shape, **custom_options: object
) -> None:
    """Appends the operator between the RESHAPEs that oracle.mediapipe_worker needs."""
    x = _add_reshape(gen, gen.make_input((1, math.prod(input_shape), 1, 1)), input_shape)
    options = bytes(flexbuffers.Dumps(custom_options))
    output = gen.add_tested_operator([x, *constants], gen.make_tensor(output_shape), options)
    _add_reshape(gen, output, (math.prod(output_shape),))


def _make_transform_matrix(gen: ModelGenerator) -> Tensor:
    matrix = np.eye(4) + gen.rng.uniform(-0.5, 0.5, (4, 4))
    return make_constant(matrix[None].astype(np.float32))


@register_generator("TransformLandmarks", "float32 float32_xyz")
def _generate_transform_landmarks(gen: ModelGenerator) -> None:
    shape = (1, gen.sample_size(6, 80), 3 if gen.has_tag("xyz") else 2)
    _add_transform_operator(gen, shape, [_make_transform_matrix(gen)], shape)


@register_generator("TransformTensorBilinear", "float32")
def _generate_transform_tensor(gen: ModelGenerator) -> None:
    height, width, output_height, output_width = (gen.sample_size(5, 20, minimum=3) for _ in range(4))
    channel_count = gen.sample_size(3, 40)
    _add_transform_operator(
        gen,
        (1, height, width, channel_count),
        [_make_transform_matrix(gen)],
        (1, output_height, output_width, channel_count),
        output_height=output_height,
        output_width=output_width,
    )


@register_generator("Landmarks2TransformMatrix", "float32")
def _generate_landmarks_to_matrix(gen: ModelGenerator) -> None:
    gen.invocation_count = 2
    landmark_count = gen.sample_size(9, 500, minimum=4)
    left, right = gen.rng.permutation(landmark_count)[:2].tolist()
    _add_transform_operator(
        gen,
        (1, landmark_count, 3),
        [],
        (1, 4, 4),
        left_rotation_idx=left,
        right_rotation_idx=right,
        subset_idxs=array("i", gen.rng.permutation(landmark_count)[: gen.sample_int(3, 80)]),
        target_rotation_radians=gen.choose(0.0, gen.rng.uniform(-3, 3)),
        scale_x=gen.rng.uniform(0.5, 2),
        scale_y=gen.rng.uniform(0.5, 2),
        output_width=gen.sample_int(1, 32),
        output_height=gen.sample_int(1, 32),
    )
