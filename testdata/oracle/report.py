"""The summary that is printed at the end of an oracle command."""

from collections import defaultdict

import numpy as np

from oracle.builder import Array
from oracle.runtimes import PROFILES, ProfileResults

# Rounding differences are far below these tolerances; the errors caused by a runtime bug exceed them.
_RELATIVE_TOLERANCE = 0.1
_TOLERANCE_LSB = 3


def compute_max_difference(expected: list[Array], actual: list[Array]) -> float:
    """Returns the maximum absolute difference, or infinity if the shapes or types differ."""
    if [(array.shape, array.dtype) for array in expected] != [(array.shape, array.dtype) for array in actual]:
        return float("inf")
    max_difference = 0.0
    for expected_array, actual_array in zip(expected, actual, strict=True):
        if expected_array.dtype.kind == "S":
            if not np.array_equal(expected_array, actual_array):
                return float("inf")
            continue
        unequal = (expected_array != actual_array) & ~(np.isnan(expected_array) & np.isnan(actual_array))
        differences = np.abs(expected_array[unequal].astype(np.complex128) - actual_array[unequal])
        max_difference = max(max_difference, float(np.nan_to_num(differences, nan=np.inf).max(initial=0)))
    return max_difference


def _exceeds_tolerance(expected: list[Array], actual: list[Array]) -> bool:
    finite_values = [array[np.isfinite(array)] for array in expected if array.dtype.kind != "S"]
    max_abs = max((float(np.abs(values.astype(np.complex128)).max(initial=0)) for values in finite_values), default=0)
    absolute_tolerance = _TOLERANCE_LSB if expected and expected[0].dtype in (np.int8, np.uint8) else 1e-3
    return compute_max_difference(expected, actual) > max(_RELATIVE_TOLERANCE * max_abs, absolute_tolerance)


class Report:
    """Collects the variants that were rejected, that needed a fallback runtime, or whose profiles disagree."""

    def __init__(self) -> None:
        self._accepted: set[str] = set()
        self._rejected: dict[str, str] = {}
        self._notes: dict[str, set[str]] = defaultdict(set)

    def add_results(self, variant_name: str, results: ProfileResults, required_profile: str = "reference") -> None:
        """Records the `results` of one model, which is accepted only if they include `required_profile`."""
        if required_profile not in results.outputs:
            self._rejected[variant_name] = results.errors.get("litert/reference") or next(
                iter(results.errors.values()), "known runtime bug"
            )
            return
        self._accepted.add(variant_name)
        if (engine := results.engines[required_profile]) != PROFILES[required_profile][0]:
            self._notes[f"reference recorded with fallback {engine}"].add(variant_name)
        for profile, outputs in results.outputs.items():
            if _exceeds_tolerance(results.outputs[required_profile], outputs):
                self._notes[f"{profile} differs from reference beyond rounding"].add(variant_name)

    def print_summary(self) -> None:
        """Prints the fallbacks, the disagreements between profiles, and the rejected variants."""
        for note, variant_names in sorted(self._notes.items()):
            print(f"{note}: {' '.join(sorted(variant_names))}")
        if retried := sorted(self._accepted & set(self._rejected)):
            print(f"regenerated after every runtime rejected a model: {' '.join(retried)}")
        never_accepted = sorted(set(self._rejected) - self._accepted)
        print(f"{len(self._accepted)} variants accepted, {len(never_accepted)} without a reference")
        for variant_name in never_accepted:
            print(f"  {variant_name}: {self._rejected[variant_name][:160]}")
