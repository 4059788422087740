"""The command line: `python -m benchmarks.models OUT [NAME...]`."""

import argparse
import os
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from oracle.case import Case


def _generate_cases(names: list[str]) -> Iterable[Case]:
    # TensorFlow and LiteRT cannot be installed in the same environment.
    if find_spec("tensorflow") is None:
        from benchmarks.models.matvec import generate_matvec_cases

        if set(names) - {"matvec_int4"}:
            raise SystemExit("without TensorFlow, only matvec_int4 can be generated")
        return generate_matvec_cases()

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    from benchmarks.models.converted import generate_converted_cases
    from benchmarks.models.networks import NETWORKS

    if unknown := set(names) - set(NETWORKS):
        raise SystemExit(f"unknown network {', '.join(sorted(unknown))}: choose from {', '.join(NETWORKS)}")
    return (case for name in names or NETWORKS for case in generate_converted_cases(name))


def main() -> None:
    """Writes the cases that this environment can generate."""
    parser = argparse.ArgumentParser(
        prog="benchmarks.models",
        description="Write benchmark models: the Keras networks with TensorFlow's Python, the int4 ones with LiteRT's.",
    )
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    args = parser.parse_args()
    for case in _generate_cases(args.names):
        case.write(args.out)
        print(args.out / case.name, flush=True)


if __name__ == "__main__":
    main()
