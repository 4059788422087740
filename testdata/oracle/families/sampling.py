"""The random operators, with seeds, so that their streams are reproducible."""

from typing import Any

import numpy as np

from oracle.builder import Tensor, make_options
from oracle.model_generator import ModelGenerator, register_generator


def _sample_seeds(gen: ModelGenerator) -> Any:
    seed, seed2 = gen.sample_values((2,), "int64").tolist()
    return make_options("Random", seed=gen.choose(seed, 0), seed2=seed2 | 1)


@register_generator("RANDOM_UNIFORM RANDOM_STANDARD_NORMAL", "float32 float32_dynamic")
def _generate_random(gen: ModelGenerator) -> None:
    gen.invocation_count = 3
    shape = gen.sample_shape(1, 3)
    if gen.operator != "RANDOM_UNIFORM":  # For an odd count, TFLite writes one value beyond the output.
        shape = (*shape, 2)
    noise = gen.add_tested_operator([gen.make_indices(shape)], gen.make_tensor(shape), _sample_seeds(gen))
    # A graph input makes the case run several samples.
    gen.graph.add_operator("ADD", [noise, gen.make_input((), (0, 1))], gen.make_tensor(shape), make_options("Add"))


@register_generator("MULTINOMIAL", "float32_to_int32 float32_to_int64 float32_dynamic_to_int64")
def _generate_multinomial(gen: ModelGenerator) -> None:
    gen.invocation_count = 3
    logits = gen.make_input((gen.sample_size(3, 5), gen.sample_size(9, 300)))
    assert logits.input_data is not None
    logits.input_data[gen.rng.random(logits.input_data.shape) < 0.1] = -np.inf
    sample_count = gen.sample_size(5, 50)
    output = Tensor((logits.shape[0], sample_count), gen.tags[-1])
    gen.add_tested_operator([logits, gen.make_indices(sample_count)], output, _sample_seeds(gen))
