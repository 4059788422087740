"""The custom operators of TFLite Micro's audio front end."""

import numpy as np
from flatbuffers import flexbuffers

from oracle.builder import Operator, Shape, Tensor, get_type_code
from oracle.model_generator import ModelGenerator, get_type_range, make_constant, register_generator


def _make_log_uniform_input(gen: ModelGenerator, shape: Shape, type_name: str) -> Tensor:
    """Returns a graph input whose values are approximately log-uniform over the range of `type_name`."""
    values = gen.rng.integers(*get_type_range(type_name), (gen.invocation_count, *shape), type_name, endpoint=True)
    shifts = gen.rng.integers(0, 8 * values.itemsize, values.shape, type_name)
    return Tensor(shape, type_name, input_data=values >> shifts)


def _make_int16_constant(gen: ModelGenerator, count: int, minimum: int, maximum: int) -> Tensor:
    return make_constant(gen.rng.integers(minimum, maximum, count, "int16", endpoint=True))


def _add_custom_operator(
    gen: ModelGenerator, inputs: list[Tensor], outputs: list[Tensor], **custom_options: int
) -> None:
    gen.graph.operators.append(Operator(gen.operator, inputs, outputs, bytes(flexbuffers.Dumps(custom_options))))


@register_generator("SignalWindow", "int16_plain")
def _generate_window(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(1, 3))
    _add_custom_operator(
        gen,
        [x, _make_int16_constant(gen, x.shape[-1], -100, 8192)],
        [gen.make_tensor(x.shape)],
        shift=gen.sample_int(10, 14),
    )


@register_generator("SignalFftAutoScale", "int16_plain")
def _generate_auto_scale(gen: ModelGenerator) -> None:
    gen.invocation_count = 16
    x = _make_log_uniform_input(gen, (gen.sample_size(5, 20),), "int16")
    _add_custom_operator(gen, [x], [gen.make_tensor(x.shape), Tensor((), "int32")])


@register_generator("SignalRfft SignalIrfft", "int16_plain int16_plain_odd int32 int32_odd float32")
def _generate_rfft(gen: ModelGenerator) -> None:
    fft_length = 4 ** gen.sample_size(3, 5, minimum=1 if gen.large else 3) * (2 if gen.has_tag("odd") else 1)
    frame_count = gen.sample_int(1, 2)
    input_length, output_length = gen.choose(fft_length, gen.sample_int(1, fft_length)), fft_length + 2
    if gen.operator == "SignalIrfft":
        input_length, output_length = fft_length + 2, fft_length
    x = gen.make_input((frame_count, input_length))
    output = gen.make_tensor((frame_count, output_length))
    _add_custom_operator(gen, [x], [output], T=get_type_code(gen.type), fft_length=fft_length)


@register_generator("SignalEnergy", "int16_plain")
def _generate_energy(gen: ModelGenerator) -> None:
    # The index range covers every bin, because TFLite Micro leaves the bins outside it uninitialized.
    bin_count = gen.sample_size(20, 300)
    _add_custom_operator(
        gen, [gen.make_input((2 * bin_count,))], [Tensor((bin_count,), "uint32")], start_index=0, end_index=bin_count
    )


@register_generator("SignalFilterBank", "uint32")
def _generate_filter_bank(gen: ModelGenerator) -> None:
    channel_count = gen.sample_size(8, 40)
    weights = [_make_int16_constant(gen, 30, -10, 4096), _make_int16_constant(gen, 30, -10, 4096)]
    channel_layout = [_make_int16_constant(gen, channel_count + 1, 0, maximum) for maximum in (40, 20, 10)]
    _add_custom_operator(
        gen,
        [_make_log_uniform_input(gen, (50,), "uint32"), *weights, *channel_layout],
        [Tensor((channel_count,), "uint64")],
        num_channels=channel_count,
    )


@register_generator("SignalFilterBankSquareRoot", "uint64")
def _generate_square_root(gen: ModelGenerator) -> None:
    boundary_values = [
        root * root + offset for root in (2**16 - 1, 2**31 + 1, 2**32 - 1) for offset in (-1, 0, root, root + 1)
    ]
    values = np.append(
        np.array([0, 2**64 - 1, *boundary_values], "uint64"),
        np.asarray(_make_log_uniform_input(gen, (60,), "uint64").input_data),
    )
    _add_custom_operator(
        gen,
        [gen.make_fixed_input(values), gen.make_fixed_input(np.array(gen.choose(0, 0, 3), "int32"))],
        [Tensor(values.shape, "uint32")],
    )


@register_generator("SignalFilterBankSpectralSubtraction", "uint32 uint32_clamping")
def _generate_spectral_subtraction(gen: ModelGenerator) -> None:
    gen.invocation_count = 5
    x = _make_log_uniform_input(gen, (gen.sample_size(12, 40, minimum=4),), "uint32")
    custom_options = {"clamping": int(gen.has_tag("clamping"))}
    for prefix in ("", "alternate_"):
        smoothing = gen.sample_int(100, 9000)
        custom_options |= {f"{prefix}smoothing": smoothing, f"{prefix}one_minus_smoothing": 2**14 - smoothing}
    custom_options |= {
        "spectral_subtraction_bits": 14,
        "smoothing_bits": gen.sample_int(0, 10),
        "num_channels": x.shape[0],
    }
    _add_custom_operator(
        gen,
        [x],
        [gen.make_tensor(x.shape), gen.make_tensor(x.shape)],
        min_signal_remaining=gen.sample_int(0, 2000),
        **custom_options,
    )


@register_generator("SignalPCAN", "uint32")
def _generate_pcan(gen: ModelGenerator) -> None:
    inputs = [
        _make_log_uniform_input(gen, (100,), "uint32"),
        _make_log_uniform_input(gen, (100,), "uint32"),
        _make_int16_constant(gen, 125, -2000, 12000),
    ]
    _add_custom_operator(gen, inputs, [gen.make_tensor((100,))], snr_shift=gen.sample_int(4, 12))


@register_generator("SignalFilterBankLog", "uint32")
def _generate_log(gen: ModelGenerator) -> None:
    custom_options = {"input_correction_bits": gen.sample_int(0, 3), "output_scale": gen.choose(64, 1600, 2900)}
    x = _make_log_uniform_input(gen, (2000 if gen.large else 300,), "uint32")
    _add_custom_operator(gen, [x], [Tensor(x.shape, "int16")], **custom_options)


def _add_masked_stream_operator(gen: ModelGenerator, x: Tensor, shape: Shape, **custom_options: int) -> None:
    """Appends the operator, and replaces its output by zeros while that is invalid, and therefore undefined."""
    frames, is_valid = gen.make_tensor(shape), Tensor((), "bool")
    _add_custom_operator(gen, [x], [frames, is_valid], **custom_options)
    zero = make_constant(np.int16(0))
    gen.graph.outputs = [
        gen.graph.add_operator("SELECT_V2", [is_valid, frames, zero], gen.make_tensor(shape)),
        is_valid,
    ]


@register_generator("SignalDelay", "int16_plain int16_plain_long")
def _generate_delay(gen: ModelGenerator) -> None:
    gen.invocation_count = 5
    x = gen.make_input(gen.sample_shape(1, 3))
    delay_length = gen.sample_int(0, x.shape[-1]) + x.shape[-1] * gen.has_tag("long")
    _add_custom_operator(gen, [x], [gen.make_tensor(x.shape)], delay_length=delay_length)


@register_generator("SignalFramer", "int16_plain int16_plain_prefill")
def _generate_framer(gen: ModelGenerator) -> None:
    gen.invocation_count = 6
    has_prefill = gen.has_tag("prefill")
    frame_step, frame_count = gen.sample_size(3, 40, minimum=2), gen.sample_int(1, 3)
    frame_size = gen.sample_int(frame_step if has_prefill else 1, 4 * frame_step)
    batch_shape = [2] * gen.sample_int(0, 2)
    x = gen.make_input((*batch_shape, frame_count * frame_step))
    _add_masked_stream_operator(
        gen,
        x,
        (*batch_shape, frame_count, frame_size),
        frame_size=frame_size,
        frame_step=frame_step,
        prefill=has_prefill,
    )


@register_generator("SignalStacker", "int16_plain")
def _generate_stacker(gen: ModelGenerator) -> None:
    gen.invocation_count = 10
    channel_count, left_context, right_context = gen.sample_size(3, 40), gen.sample_int(0, 3), gen.sample_int(0, 3)
    stack_size = left_context + 1 + right_context
    _add_masked_stream_operator(
        gen,
        gen.make_input((channel_count,)),
        (stack_size * channel_count,),
        num_channels=channel_count,
        stacker_left_context=left_context,
        stacker_right_context=right_context,
        stacker_step=gen.sample_int(1, stack_size),
    )


@register_generator("SignalOverlapAdd", "int16_plain float32")
def _generate_overlap_add(gen: ModelGenerator) -> None:
    gen.invocation_count = 4
    x = gen.make_input(gen.sample_shape(2, 3))
    frame_step = gen.sample_int(1, x.shape[-1])
    output = gen.make_tensor((*x.shape[:-2], x.shape[-2] * frame_step))
    _add_custom_operator(gen, [x], [output], T=get_type_code(gen.type), frame_step=frame_step)
