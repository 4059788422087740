"""The custom operators that LiteRT registers by default, apart from TFLite_Detection_PostProcess."""

import numpy as np
from flatbuffers import flexbuffers

from oracle.builder import Tensor
from oracle.model_generator import ModelGenerator, dequantize_values, make_tensor_like, register_generator


def _encode_options(**options: object) -> bytes:
    return bytes(flexbuffers.Dumps(options))


@register_generator("aeq.hadamard_rotation", "float32 float32_batched")
def _generate_hadamard_rotation(gen: ModelGenerator) -> None:
    size = 2 ** gen.sample_size(5, 10, minimum=0)
    batch_shape = [gen.sample_size(2, 5) for _ in range(2 if gen.has_tag("batched") else 1)]
    x = gen.make_input((*batch_shape, size * gen.sample_size(2, 3)))
    signs = [gen.choose(-1, 1) for _ in range(size)]
    gen.add_tested_operator([x], make_tensor_like(x), _encode_options(hadamard_size=size, random_binary_vector=signs))


@register_generator("AudioSpectrogram", "float32 float32_squared")
def _generate_audio_spectrogram(gen: ModelGenerator) -> None:
    window_size = gen.choose(2 ** gen.sample_size(4, 9), gen.sample_size(20, 700, minimum=2))
    stride = gen.sample_size(20, 400)
    extra_sample_count = gen.sample_size(30, 2000, minimum=0)
    channel_count = gen.sample_int(1, 3)
    x = gen.make_input((window_size + extra_sample_count, channel_count), (-1, 1))
    bin_count = 2 ** (window_size - 1).bit_length() // 2 + 1
    options = _encode_options(window_size=window_size, stride=stride, magnitude_squared=gen.has_tag("squared"))
    output = make_tensor_like(x, (channel_count, extra_sample_count // stride + 1, bin_count))
    gen.add_tested_operator([x], output, options)


@register_generator("Mfcc", "float32 float32_dynamic float32_aliased")
def _generate_mfcc(gen: ModelGenerator) -> None:
    """In the variant `aliased`, the upper frequency limit exceeds the Nyquist frequency."""
    sample_rate = gen.choose(8000, 16000, 22050)
    x = gen.make_input((gen.sample_int(1, 2), gen.sample_size(2, 9), 2 ** gen.sample_size(5, 9, minimum=4) + 1), (0, 9))
    filter_count = gen.sample_size(12, 64)
    coefficient_count = gen.sample_int(1, filter_count)
    options = _encode_options(
        upper_frequency_limit=sample_rate if gen.has_tag("aliased") else gen.choose(4000, 3000.5, sample_rate // 2),
        lower_frequency_limit=gen.choose(0, 20, 125.7),
        filterbank_channel_count=filter_count,
        dct_coefficient_count=coefficient_count,
    )
    output = make_tensor_like(x, (*x.shape[:2], coefficient_count))
    gen.add_tested_operator([x, gen.make_indices([sample_rate])], output, options)


@register_generator("NumericVerify", "int8 uint8 int16 float16 int8_checked")
def _generate_numeric_verify(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(1, 4))
    max_error = (0.9 if gen.has_tag("checked") else 20) * (x.quantization.scale if x.quantization else 0.1)
    reference = dequantize_values(x)[0] + gen.rng.uniform(-max_error, max_error, x.shape)
    inputs = [x, gen.make_fixed_input(reference.astype(np.float32))]
    options = _encode_options(tolerance=1.0, log_if_failed=gen.has_tag("checked"))
    gen.add_tested_operator(inputs, Tensor(x.shape, "float32"), options)
