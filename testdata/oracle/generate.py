"""Runs the generator functions and writes their models as test cases."""

import importlib
import itertools
import pkgutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from oracle import families
from oracle.builder import Array, serialize
from oracle.case import Case, write_zip
from oracle.model_generator import GENERATORS, ModelGenerator
from oracle.report import Report, compute_max_difference
from oracle.runtimes import Runtimes

_COMMITTED_CASES_PER_VARIANT = 2
_XNNPACK_ONLY_OPERATORS = ("Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D")
_MAX_ATTEMPTS = 4  # A runtime may reject one random model of a variant, for its rank or scales, and accept the next.
# A committed case whose variant ends with one of these tags needs a model on which the two profiles differ. Few models
# are sensitive to the least significant bit of a multiplier, or to the rounding of a tie.
_DIVERGENT_PROFILES = {
    "apart": ("reference", "litert"),
    "simd": ("litert", "optimized"),
    "arm": ("optimized", "optimized-arm64"),
    "armxnnpack": ("xnnpack", "xnnpack-arm64"),
}
_MIN_DIVERGENCE = 1e-3  # above the rounding error of a float output
_MAX_DIVERGENCE_ATTEMPTS = 1000


def select_operators(operators: Sequence[str]) -> list[str]:
    """Imports every generator function, then returns `operators` sorted, or all operators if it is empty."""
    for module in pkgutil.iter_modules(families.__path__):
        importlib.import_module(f"{families.__name__}.{module.name}")
    if unknown := sorted(set(operators) - set(GENERATORS)):
        raise SystemExit(f"no generator for {', '.join(unknown)}")
    return sorted(operators or GENERATORS)


class CaseGenerator:
    """Generates random models and records the runtimes' outputs for them."""

    def __init__(self, runtimes: Runtimes, report: Report) -> None:
        self._runtimes = runtimes
        self._report = report

    def write_committed_cases(self, operators: Sequence[str], output_directory: Path) -> None:
        """Writes OPERATOR.zip with a few small cases of each variant."""
        for operator in operators:
            case_keys = itertools.product(GENERATORS[operator], range(_COMMITTED_CASES_PER_VARIANT))
            cases = (
                self._generate_case(operator, variant, case_index, seed=0, large=False)
                for variant, case_index in case_keys
            )
            write_zip(output_directory / f"{operator}.zip", filter(None, cases))

    def write_random_cases(self, operators: Sequence[str], seed: int, case_count: int, output_directory: Path) -> None:
        """Writes `case_count` large cases, selecting the variants round-robin."""
        for case in itertools.islice(self._cycle_variants(operators, seed + 1), case_count):
            case.write(output_directory)

    def _cycle_variants(self, operators: Sequence[str], seed: int) -> Iterator[Case]:
        """Yields a large case of each variant in every round, and drops the variants that the first round rejects."""
        variants = [(operator, variant) for operator in operators for variant in GENERATORS[operator]]
        case_index = 0
        while variants:
            for operator, variant in variants.copy():
                if case := self._generate_case(operator, variant, case_index, seed, large=True):
                    yield case
                elif case_index == 0:
                    variants.remove((operator, variant))
            case_index += 1

    def _select_required_profile(self, gen: ModelGenerator) -> str:
        """Returns the profile without whose outputs a model is discarded."""
        profile = "reference"
        if gen.operator in _XNNPACK_ONLY_OPERATORS or gen.has_tag("xnnpack"):
            profile = "xnnpack"
        elif gen.has_tag("micro"):
            profile = "tflm"
        return profile if profile in self._runtimes.profiles else self._runtimes.profiles[0]

    def _separates_profiles(self, model: bytes, inputs: list[Array], profiles: tuple[str, str]) -> bool:
        """Returns whether both `profiles` run `model`, with different outputs."""
        outputs = self._runtimes.run_profiles(model, inputs, profiles).outputs
        return len(outputs) == len(profiles) and compute_max_difference(*outputs.values()) > _MIN_DIVERGENCE

    def _generate_case(self, operator: str, variant: str, case_index: int, seed: int, large: bool) -> Case | None:
        variant_name = f"{operator}_{variant}"
        divergent_profiles = None if large else _DIVERGENT_PROFILES.get(variant.rpartition("_")[2])
        must_diverge = divergent_profiles is not None
        max_attempts = _MAX_DIVERGENCE_ATTEMPTS if must_diverge else _MAX_ATTEMPTS
        for attempt in range(max_attempts):
            gen = ModelGenerator(
                operator, variant, (seed << 32) + case_index * max_attempts + attempt, large or must_diverge
            )
            GENERATORS[operator][variant](gen)
            model = serialize(gen.graph, *gen.subgraphs, is_circle=gen.has_tag("circle"))
            inputs = [tensor.input_data for tensor in gen.graph.get_inputs() if tensor.input_data is not None]
            if divergent_profiles and not self._separates_profiles(model, inputs, divergent_profiles):
                continue
            results = self._runtimes.run_profiles(model, inputs)
            if gen.has_tag("micro"):  # `reference` would fall back to TFLite Micro, though TensorFlow rejects the model
                results.outputs.pop("reference", None)
            profile = self._select_required_profile(gen)
            self._report.add_results(variant_name, results, profile)
            if profile not in results.outputs:
                continue
            for tensor, output in zip(gen.graph.get_outputs(), results.outputs[profile], strict=True):
                if tensor.signature is None and output.shape[1:] != tensor.shape:
                    raise ValueError(f"{variant_name}: declared output shape {tensor.shape}, actual {output.shape[1:]}")
            return Case(f"{variant_name}_{case_index}", model, inputs, results.outputs)
        return None
