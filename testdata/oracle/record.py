"""Records the pinned runtimes' outputs for existing cases."""

from collections.abc import Sequence
from pathlib import Path

from oracle.case import Case, read_arrays, read_zip, write_zip
from oracle.report import Report, compute_max_difference
from oracle.runtimes import PROFILES, Runtimes


def _update_outputs(runtimes: Runtimes, case: Case) -> None:
    outputs = {profile: arrays for profile, arrays in case.outputs.items() if profile not in runtimes.profiles}
    outputs |= runtimes.run_profiles(case.model, case.inputs).outputs
    case.outputs = {profile: outputs[profile] for profile in PROFILES if profile in outputs}


def update_committed_cases(runtimes: Runtimes, testdata: Path) -> None:
    """Records the profiles of `runtimes` in the committed cases, and keeps their models and all other outputs."""
    for path in sorted(testdata.glob("ops/*.zip")):
        cases = read_zip(path)
        for case in cases:
            _update_outputs(runtimes, case)
        write_zip(path, cases)
    for model in sorted(testdata.glob("digits/*/model.tflite")):
        directory = model.parent
        outputs = {path.name: read_arrays(path, "output") for path in directory.iterdir() if path.is_dir()}
        case = Case(directory.name, model.read_bytes(), read_arrays(directory, "input"), outputs)
        _update_outputs(runtimes, case)
        case.write(directory.parent)


def record_cases(runtimes: Runtimes, report: Report, roots: Sequence[Path], output_directory: Path) -> None:
    """Copies each case under `roots` with newly recorded outputs, and prints how they differ from the previous ones."""
    for directory in sorted(model.parent for root in roots for model in root.rglob("model.tflite")):
        model = (directory / "model.tflite").read_bytes()
        inputs = read_arrays(directory, "input")
        results = runtimes.run_profiles(model, inputs)
        report.add_results(directory.name, results, runtimes.profiles[0])
        for profile, outputs in results.outputs.items():
            expected = read_arrays(directory / profile, "output")
            if expected and (max_difference := compute_max_difference(expected, outputs)):
                print(f"{directory.name}: {profile} differs from the previous output by up to {max_difference:.3g}")
        Case(directory.resolve().name, model, inputs, results.outputs).write(output_directory)
