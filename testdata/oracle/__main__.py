"""The command line: `python -m oracle COMMAND`."""

import argparse
from contextlib import closing
from pathlib import Path

from oracle.builtin_list import write_builtin_list
from oracle.generate import CaseGenerator, select_operators
from oracle.record import record_cases, update_committed_cases
from oracle.report import Report
from oracle.runtimes import PROFILES, Runtimes
from oracle.sweep import sweep_models

_TESTDATA = Path(__file__).parent.parent


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="oracle", description="Make test cases with outputs from the TFLite runtimes."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    cases_parser = commands.add_parser("cases", help="rewrite the committed cases in testdata/ops")
    update_parser = commands.add_parser("update", help="record some profiles in the committed cases")
    update_parser.add_argument("profiles", nargs="+", choices=PROFILES, metavar="PROFILE")
    random_parser = commands.add_parser("random", help="write larger random cases")
    random_parser.add_argument("--seed", type=int, default=0)
    random_parser.add_argument("--count", type=int, default=4000)
    record_parser = commands.add_parser("record", help="copy cases, with the outputs of the pinned runtimes")
    record_parser.add_argument("directories", nargs="+", type=Path, metavar="DIR")
    quantized_parser = commands.add_parser(
        "quantized", help="quantize float models under each ai-edge-quantizer recipe"
    )
    sweep_parser = commands.add_parser("sweep", help="write a case for every model file in a directory tree")
    commands.add_parser("builtins", help="rewrite the list of the builtins that LiteRT registers")
    for command in (quantized_parser, sweep_parser):
        command.add_argument("directory", type=Path, metavar="DIR")
    for command in (cases_parser, random_parser):
        command.add_argument("operators", nargs="*", metavar="OPERATOR", help="default: all")
    for command in (random_parser, record_parser, quantized_parser, sweep_parser):
        command.add_argument("-o", "--out", type=Path, required=True, metavar="OUT")
    for command in (random_parser, record_parser, sweep_parser):
        command.add_argument(
            "--profile", action="append", dest="profiles", choices=PROFILES, help="repeatable; default: all"
        )
    parser.set_defaults(profiles=None)
    return parser.parse_args()


def main() -> None:
    """Runs the subcommand named on the command line."""
    args = _parse_arguments()
    report = Report()
    with closing(Runtimes(args.profiles or PROFILES)) as runtimes:
        match args.command:
            case "cases":
                CaseGenerator(runtimes, report).write_committed_cases(
                    select_operators(args.operators), _TESTDATA / "ops"
                )
            case "update":
                update_committed_cases(runtimes, _TESTDATA)
                return
            case "random":
                CaseGenerator(runtimes, report).write_random_cases(
                    select_operators(args.operators), args.seed, args.count, args.out
                )
            case "record":
                record_cases(runtimes, report, args.directories, args.out)
            case "sweep":
                sweep_models(runtimes, report, args.directory, args.out)
            case "builtins":
                write_builtin_list(runtimes, _TESTDATA / "litert_builtins.txt")
                return
            case "quantized":
                from oracle.quantized import write_quantized_cases  # importing the quantizer takes seconds

                write_quantized_cases(runtimes, report, args.directory, args.out)
    report.print_summary()


if __name__ == "__main__":
    main()
