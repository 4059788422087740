"""The command line: `python -m benchmarks [MODELS...]`."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from benchmarks import ROOT
from benchmarks.benchmark_model import find_models
from benchmarks.operators import time_operators, write_empty_model
from benchmarks.report import TableRow, format_markdown
from benchmarks.suite import BENCHMARKS, BenchmarkSuite
from benchmarks.timer import Timer

_CORPUS = ROOT.parent / "shared" / "corpus"


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks", description="Time tflrun against LiteRT and other runtimes.")
    add = parser.add_argument
    add(
        "models", nargs="*", type=Path, default=[_CORPUS], metavar="MODELS", help=".tflite files, cases, or directories"
    )
    add(
        "--rows",
        type=lambda text: text.split(","),
        default=list(BENCHMARKS),
        help=f"comma-separated subset of {','.join(BENCHMARKS)} and operators",
    )
    add("--only", default="", metavar="REGEX", help="time only the cases whose names match")
    add("--rounds", type=int, default=3, help="timing rounds per runtime (default: 3)")
    add("--seconds", type=float, default=0.08, help="duration of a round in seconds (default: 0.08)")
    add("--tflrun", type=Path, metavar="FILE", help="the binary (default: build it, or else find it in PATH)")
    add("--json", action="store_true", help="print JSON instead of Markdown")
    add("--seed", type=int, default=0, help="operators: a nonzero seed selects random options and broadcasts")
    add("--keep", type=Path, metavar="DIR", help="operators: keep their cases in DIR")
    args = parser.parse_args()
    if unknown := set(args.rows) - {*BENCHMARKS, "operators"}:
        parser.error(f"--rows has unknown names: {', '.join(sorted(unknown))}")
    if args.rounds < 1 or not 0 < args.seconds <= 60 or args.seed < 0:
        parser.error("--rounds must be at least 1, --seconds above 0 and up to 60, and --seed at least 0")
    try:
        args.only = re.compile(args.only)
    except re.error as error:
        parser.error(f"--only: {error}")
    return args


def _find_tflrun(explicit_path: Path | None, work_directory: Path) -> Path:
    if explicit_path is None and shutil.which("go"):
        command: list[str | Path] = ["go", "build", "-o", work_directory / "tflrun", "./cmd/tflrun"]
        if subprocess.run(command, cwd=ROOT, env=os.environ | {"CGO_ENABLED": "0"}).returncode:
            raise SystemExit("go build ./cmd/tflrun failed")
        return work_directory / "tflrun"
    if executable := shutil.which(explicit_path.absolute() if explicit_path else "tflrun"):
        return Path(executable)
    raise SystemExit(
        f"--tflrun {explicit_path} is not an executable file"
        if explicit_path
        else "install Go, or name a tflrun binary with --tflrun"
    )


def _run_benchmarks(args: argparse.Namespace, timer: Timer, work_directory: Path) -> bool:
    """Prints the report, and returns whether no target was missed and tflrun ran every model."""
    paths = args.models if set(args.rows) & set(BENCHMARKS) else []
    models = [model for model in find_models(paths) if args.only.search(model.name)]
    if paths and not models:
        raise SystemExit(f"--only {args.only.pattern!r} matches no case")
    probe_result = timer.run_bench(write_empty_model(work_directory).path, "--threads=1", "--runs=1", "--warmup=0")
    if isinstance(probe_result, str):
        raise SystemExit(probe_result)
    setup: TableRow = {
        "cpu": probe_result["cpu"],
        "cores": probe_result["cores"],
        "isa": probe_result["isa"],
        "tflrun": probe_result["version"],
    }
    setup |= {"litert": version("ai-edge-litert"), "baselines": ", ".join(timer.baselines)}
    if timer.has_openvino:
        setup["openvino"] = version("openvino")
    setup |= {"rounds": args.rounds, "seconds": args.seconds}

    errors = [model.find_error() for model in models]
    timer.failures |= {(model.name, "tflrun"): error for model, error in zip(models, errors, strict=True) if error}
    suite = BenchmarkSuite(timer, [model for model, error in zip(models, errors, strict=True) if not error])
    sections = {
        name: BENCHMARKS[name](suite)
        if name in BENCHMARKS
        else time_operators(timer, args.only, args.seed, args.keep or work_directory)
        for name in args.rows
    }
    timer.close()
    failures: list[TableRow] = [
        {"case": case, "runtime": runtime, "reason": reason} for (case, runtime), reason in timer.failures.items()
    ]
    if args.json:
        results = {name: section.to_json() for name, section in sections.items()}
        print(json.dumps({**setup, "rows": results, "failures": failures}, indent=2))
    else:
        print(*format_markdown(setup, sections, failures), sep="\n")
    any_target_missed = any(target.met is False for section in sections.values() for target in section.targets)
    return not any_target_missed and all(runtime != "tflrun" for _, runtime in timer.failures)


def main() -> None:
    """Exits with 1 if a target is missed, or if tflrun cannot run a model."""
    args = _parse_arguments()
    with tempfile.TemporaryDirectory() as directory:
        work_directory = Path(directory)
        with closing(
            Timer(_find_tflrun(args.tflrun, work_directory), work_directory, args.rounds, args.seconds)
        ) as timer:
            sys.exit(0 if _run_benchmarks(args, timer, work_directory) else 1)


if __name__ == "__main__":
    main()
