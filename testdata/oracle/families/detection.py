"""Non-maximum suppression and detection postprocessing."""

import numpy as np
from flatbuffers import flexbuffers

from oracle.builder import Array, Operator, QuantizationParams, Tensor
from oracle.model_generator import ModelGenerator, make_constant, register_generator


def _sample_boxes(gen: ModelGenerator, box_count: int) -> Array:
    """Returns overlapping boxes as center y, center x, height and width."""
    return np.hstack(
        [
            gen.sample_values((box_count, 2), "float32", (0.3, 0.7)),
            gen.sample_values((box_count, 2), "float32", (0.15, 0.5)),
        ]
    )


@register_generator("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", "float32 float32_dynamic float32_tied")
@register_generator("NON_MAX_SUPPRESSION_V5", "float32_soft")
def _generate_non_max_suppression(gen: ModelGenerator) -> None:
    box_count = gen.sample_size(10, 200, minimum=4)
    max_detections = gen.sample_size(8, 30)
    centers, sizes = np.hsplit(_sample_boxes(gen, box_count), 2)
    corners = np.hstack([centers - sizes / 2, centers + sizes / 2])
    has_swapped_corners = gen.rng.random(box_count) < 0.2
    corners[has_swapped_corners] = corners[has_swapped_corners][:, [2, 3, 0, 1]]
    thresholds = [
        make_constant(gen.sample_log_uniform(0.2, 0.7), "float32"),
        make_constant(gen.sample_log_uniform(0.05, 0.6), "float32"),
    ]
    scores = gen.sample_values((box_count,), "float32", (0, 1))
    inputs = [
        gen.make_fixed_input(corners),
        gen.make_fixed_input(np.round(scores * 4) / 4 if gen.has_tag("tied") else scores),
        gen.make_indices(max_detections),
        *thresholds,
    ]
    outputs = [Tensor((max_detections,), "int32"), Tensor((), "int32")]
    if gen.operator.endswith("V5"):
        inputs.append(make_constant(gen.sample_log_uniform(0.2, 1) * gen.has_tag("soft"), "float32"))
        outputs.insert(1, Tensor((max_detections,), "float32"))
    gen.graph.operators.append(Operator(gen.operator, inputs, outputs))


def _quantize_values(
    gen: ModelGenerator, float_values: Array, scale: float, zero_point: int
) -> tuple[Array, QuantizationParams | None]:
    if gen.type == "float32":
        return float_values, None
    return (np.round(float_values / scale) + zero_point).astype(np.uint8), QuantizationParams([scale], [zero_point])


@register_generator("TFLite_Detection_PostProcess", "float32 uint8 float32_regular uint8_regular float32_multiclass")
@register_generator("TFLite_Detection_PostProcess", "uint8_tied uint8_tied_regular uint8_tied_multiclass")
def _generate_detection_postprocess(gen: ModelGenerator) -> None:
    box_count = gen.sample_size(12, 60, minimum=10)
    class_count = gen.sample_size(3, 3)
    max_detections = gen.sample_int(1, 4)
    classes_per_box = class_count if gen.has_tag("multiclass") else 1
    if gen.has_tag("tied"):
        class_count += gen.sample_size(4, 40)
    score_count = class_count + gen.choose(0, 1, 1)  # The first score of a box may be the background class.
    # TFLite Micro, which supports only float32, breaks ties between scores differently.
    quantized_scores = (
        gen.rng.integers(0, 8, box_count * score_count) * 32
        if gen.has_tag("tied")
        else gen.rng.permutation(256)[: box_count * score_count]
    )
    scores = quantized_scores.reshape(1, box_count, score_count).astype(np.float32) / 256
    anchors, anchor_quantization = _quantize_values(gen, _sample_boxes(gen, box_count), 1 / 256, 0)
    inputs = [
        gen.make_fixed_input(
            *_quantize_values(gen, gen.sample_values((1, box_count, 4), "float32", (-2, 2)), 1 / 32, 120)
        ),
        gen.make_fixed_input(*_quantize_values(gen, scores, 1 / 256, 0)),
        make_constant(anchors, quantization=anchor_quantization),
    ]
    custom_options = {
        "max_detections": max_detections,
        "max_classes_per_detection": classes_per_box,
        "detections_per_class": gen.sample_int(max_detections, 10),
        "use_regular_nms": gen.has_tag("regular"),
        "nms_score_threshold": gen.choose(1e-8, 0.125),
        "nms_iou_threshold": gen.choose(0.5, 0.625),
        "num_classes": class_count,
        "y_scale": 10.0,
        "x_scale": 10.0,
        "h_scale": 5.0,
        "w_scale": 5.0,
    }
    detections_shape = (1, max_detections * classes_per_box)
    outputs = [Tensor(shape, "float32") for shape in ((*detections_shape, 4), detections_shape, detections_shape, (1,))]
    gen.graph.operators.append(Operator(gen.operator, inputs, outputs, bytes(flexbuffers.Dumps(custom_options))))
