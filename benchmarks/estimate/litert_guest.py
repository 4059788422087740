"""The counterpart of guest/main.go for LiteRT. It runs in Debian 12's ARM64 Python 3.11, under QEMU."""

import os
import sys
from pathlib import Path

import numpy as np

from oracle.worker import FACTORY_IMPORTERS, InterpreterFactory, set_inputs

# Closing these file descriptors starts and stops the counting in block_counts.c.
_START_DESCRIPTOR, _STOP_DESCRIPTOR = 0x7FFF_FFF0, 0x7FFF_FFF1


def _send_marker(descriptor: int) -> None:
    try:  # noqa: SIM105 (contextlib.suppress would add instructions to the measured region)
        os.close(descriptor)
    except OSError:
        pass


def _measure_model(create_interpreter: InterpreterFactory, directory: Path) -> None:
    model = (directory / "model.tflite").read_bytes()
    interpreter = create_interpreter(model, "default", 1)
    inputs = [np.load(path) for path in sorted(directory.glob("input_*.npy"))]
    set_inputs(interpreter, inputs)
    interpreter.Invoke()
    set_inputs(interpreter, inputs)  # an invocation may overwrite its inputs
    _send_marker(_START_DESCRIPTOR)
    interpreter.Invoke()
    _send_marker(_STOP_DESCRIPTOR)


if __name__ == "__main__":
    factory = FACTORY_IMPORTERS["litert"]()
    for argument in sys.argv[1:]:
        _measure_model(factory, Path(argument))
