"""The command line: `python -m benchmarks.estimate MODELS...`."""

import argparse
import hashlib
import json
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from pathlib import Path

from benchmarks.benchmark_model import BenchmarkModel, find_models
from benchmarks.estimate.cores import CORES, Core
from benchmarks.estimate.cycles import Cost, Profile, compute_profiles, sum_costs
from benchmarks.estimate.emulation import Emulator
from benchmarks.report import TableRow, format_table

_LITERT_METADATA_PATTERN = "usr/lib/python3/dist-packages/ai_edge_litert-*.dist-info"


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benchmarks.estimate", description="Estimate the instructions and cycles of one invocation on ARM64 cores."
    )
    add = parser.add_argument
    add("models", nargs="+", type=Path, metavar="MODELS", help=".tflite files, cases, or directories")
    add("--cores", type=lambda text: text.split(","), default=list(CORES), help=f"subset of {','.join(CORES)}")
    add("--litert", type=Path, metavar="DIR", help="also estimate LiteRT, from this ARM64 root directory")
    add("--cache", type=Path, metavar="DIR", help="keep LiteRT's profiles in DIR, and reuse them")
    add("--profile", type=int, default=0, metavar="N", help="list the N functions with the most cycles")
    args = parser.parse_args()
    if unknown := set(args.cores) - set(CORES):
        parser.error(f"--cores has unknown names: {', '.join(sorted(unknown))}")
    if args.profile < 0:
        parser.error(f"--profile {args.profile} is negative")
    if args.litert and not any(args.litert.glob(_LITERT_METADATA_PATTERN)):
        parser.error(f"--litert {args.litert} has no {_LITERT_METADATA_PATTERN}")
    return args


def _find_valid_models(paths: Sequence[Path]) -> list[BenchmarkModel]:
    models: dict[str, BenchmarkModel] = {}
    for model in find_models(paths):
        if error := model.find_error():
            raise SystemExit(f"{model.path}: {error}")
        if model.name in models:
            raise SystemExit(f"{model.path} and {models[model.name].path} have the same name, {model.name}")
        models[model.name] = model
    return list(models.values())


def _get_litert_profiles(
    emulator: Emulator, core: Core, models: Sequence[BenchmarkModel], sysroot: Path, cache_directory: Path
) -> list[Profile]:
    """Returns the profile of each model, and emulates only those that `cache_directory` lacks."""
    release = next(sysroot.glob(_LITERT_METADATA_PATTERN)).stem
    paths = {}
    for model in models:
        digest = hashlib.sha256(b"".join([model.path.read_bytes(), *(values.tobytes() for values in model.inputs)]))
        paths[model.name] = cache_directory / f"{release}_{core.name}_{digest.hexdigest()[:16]}.json"
    if missing := [model for model in models if not paths[model.name].exists()]:
        cache_directory.mkdir(parents=True, exist_ok=True)
        profiles = compute_profiles(core, emulator.run_litert(core, missing, sysroot))
        for model, profile in zip(missing, profiles, strict=True):
            temporary_path = paths[model.name].with_suffix(".tmp")
            temporary_path.write_text(json.dumps(profile, default=astuple))
            temporary_path.replace(paths[model.name])
    return [{name: Cost(*cost) for name, cost in json.loads(path.read_text()).items()} for path in paths.values()]


def _format_cost(cost: Cost, prefix: str = "") -> TableRow:
    return {f"{prefix}M_instructions": cost.instruction_count / 1e6, f"{prefix}M_cycles": cost.cycle_count / 1e6}


def _format_summary(models: Sequence[BenchmarkModel], profiles: dict[str, list[Profile]]) -> Iterator[str]:
    rows: list[TableRow] = []
    ratios: dict[str, list[float]] = {"instruction_ratio": [], "cycle_ratio": []}
    for index, model in enumerate(models):
        cost = sum_costs(profiles["tflrun"][index])
        row: TableRow = {"model": model.name, **_format_cost(cost)}
        if "LiteRT" in profiles:
            baseline = sum_costs(profiles["LiteRT"][index])
            ratios["instruction_ratio"].append(baseline.instruction_count / cost.instruction_count)
            ratios["cycle_ratio"].append(baseline.cycle_count / cost.cycle_count)
            row |= _format_cost(baseline, "LiteRT_") | {name: values[-1] for name, values in ratios.items()}
        rows.append(row)
    if "LiteRT" in profiles:
        rows.append({"model": "geometric mean"} | {name: statistics.geometric_mean(ratios[name]) for name in ratios})
    return format_table(rows)


def _format_profile(profile: Profile, function_count: int) -> Iterator[str]:
    functions = sorted(profile, key=lambda name: -profile[name].cycle_count)[:function_count]
    return format_table([{"function": name, **_format_cost(profile[name])} for name in functions])


def main() -> None:
    """Prints a Markdown table for each core."""
    args = _parse_arguments()
    models = _find_valid_models(args.models)
    with tempfile.TemporaryDirectory() as directory:
        emulator = Emulator(Path(directory))
        for core in (CORES[name] for name in dict.fromkeys(args.cores)):
            profiles = {"tflrun": compute_profiles(core, emulator.run_tflrun(core, models))}
            if args.litert:
                profiles["LiteRT"] = _get_litert_profiles(
                    emulator, core, models, args.litert, args.cache or Path(directory)
                )
            print(f"## Estimates for Cortex-{core.name.upper()}\n", *_format_summary(models, profiles), "", sep="\n")
            for runtime, model_profiles in profiles.items() if args.profile else ():
                for model, profile in zip(models, model_profiles, strict=True):
                    print(f"### {model.name} in {runtime}\n", *_format_profile(profile, args.profile), "", sep="\n")


if __name__ == "__main__":
    main()
