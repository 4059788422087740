"""Runs models in the TFLite runtimes that define the numerics profiles."""

import multiprocessing
import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oracle.builder import CIRCLE_IDENTIFIER, Array
from oracle.executable import run_executable
from oracle.known_bugs import find_buggy_engines
from oracle.luci import run_formulas

PYTHON_VARIABLES = {
    "tensorflow": "TFLRUN_PYTHON_TF",
    "litert": "TFLRUN_PYTHON_LITERT",
    "litert@a76": "TFLRUN_PYTHON_LITERT_A76",
    "litert@a53": "TFLRUN_PYTHON_LITERT_A53",
    "micro": "TFLRUN_PYTHON_LITERT",
    "mediapipe": "TFLRUN_PYTHON_MEDIAPIPE",
}
_MEDIAPIPE_OPERATORS = (b"Landmarks2TransformMatrix", b"TransformTensorBilinear", b"TransformLandmarks")
# The engines that oracle.executable runs.
_EXECUTABLE_VARIABLES = {"micro/single": "TFLRUN_MICRO_SINGLE"}
_WORKER_ENVIRONMENT = {
    "PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[1:3])),  # this package and the benchmarks
    "OPENBLAS_NUM_THREADS": "1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}

# An engine is RUNTIME/KERNELS, and a runtime's @ suffix names an ARM CPU. A profile's outputs come from the first of
# its engines that runs the model.
PROFILES = {
    "reference": [
        "tensorflow/reference",
        "tensorflow/optimized",
        "litert/reference",
        "micro/reference",
        "litert/optimized",
    ],
    "litert": ["litert/reference"],
    "xnnpack": ["litert/default"],
    "tflm": ["micro/reference"],
    "tflm-single": ["micro/single"],
    "optimized": ["litert/optimized"],
    "optimized-arm64": ["litert@a76/optimized"],
    "xnnpack-arm64": ["litert@a76/default"],
    "xnnpack-arm64-a53": ["litert@a53/default"],
}


def _find_exclusive_engine(model: bytes) -> str | None:
    """Returns the engine that provides `reference` for a model that no TFLite runtime loads."""
    if model[4:8] == CIRCLE_IDENTIFIER:
        return "luci/formulas"
    return "mediapipe/default" if any(name in model for name in _MEDIAPIPE_OPERATORS) else None


class Worker:
    """A process in a runtime's environment, running a module that calls oracle.worker.serve."""

    def __init__(self, runtime: str, module: str = "oracle.worker") -> None:
        variable = PYTHON_VARIABLES[runtime]
        if variable not in os.environ:
            raise SystemExit(
                f"set {variable} to the Python executable of the {runtime} environment (see testdata/README.md)"
            )
        self._runtime = runtime
        self._connection, child_connection = multiprocessing.Pipe()
        self._process = subprocess.Popen(
            [os.environ[variable], "-m", module, runtime.partition("@")[0], str(child_connection.fileno())],
            env={**os.environ, **_WORKER_ENVIRONMENT},
            pass_fds=[child_connection.fileno()],
            stdout=subprocess.DEVNULL,
        )
        child_connection.close()

    def run_request(self, *request: Any) -> Any:
        """Sends `request` to the worker and returns its result, or an error message as a string."""
        try:
            self._connection.send(request)
            return self._connection.recv()
        except EOFError, ConnectionError:
            raise SystemExit(f"the {self._runtime} worker exited: check {PYTHON_VARIABLES[self._runtime]}") from None

    def close(self) -> None:
        """Closes the connection and waits for the process to exit."""
        self._connection.close()
        self._process.wait()


@dataclass
class ProfileResults:
    """The outputs and errors of the runtimes for one model."""

    outputs: dict[str, list[Array]] = field(default_factory=dict)  # by profile
    engines: dict[str, str] = field(default_factory=dict)  # by profile
    errors: dict[str, str] = field(default_factory=dict)  # by engine


class Runtimes:
    """Starts each runtime's worker on first use and keeps it until close."""

    def __init__(self, profiles: Iterable[str] = PROFILES) -> None:
        self.profiles = list(profiles)
        self._workers: dict[str, Worker] = {}

    def run(self, engine: str, model: bytes, inputs: list[Array]) -> list[Array] | str:
        """Runs the samples of `inputs` in order on one interpreter, and returns the outputs or an error message."""
        if engine in _EXECUTABLE_VARIABLES:
            return run_executable(_EXECUTABLE_VARIABLES[engine], model, inputs)
        if engine == "luci/formulas":
            return run_formulas(model, inputs)
        runtime, kernels = engine.split("/")
        package, _, cpu = runtime.partition("@")
        # An error restarts the worker's child process, which is slow under emulation.
        if cpu and isinstance(error := self.run(f"{package}/{kernels}", model, inputs), str):
            return error
        if runtime not in self._workers:
            module = "oracle.mediapipe_worker" if runtime == "mediapipe" else "oracle.worker"
            self._workers[runtime] = Worker(runtime, module)
        # MediaPipe requires NumPy 1, which cannot unpickle the arrays of NumPy 2.
        arguments = [values.tolist() for values in inputs] if runtime == "mediapipe" else inputs
        outputs: list[Array] | str = self._workers[runtime].run_request(model, kernels, arguments)
        return outputs

    def run_profiles(self, model: bytes, inputs: list[Array], profiles: Iterable[str] = ()) -> ProfileResults:
        """Runs `model` under `profiles`, by default `self.profiles`, skipping the engines with a known bug for it."""
        exclusive_engine = _find_exclusive_engine(model)
        buggy_engines = set() if exclusive_engine else find_buggy_engines(model)
        results = ProfileResults()
        engine_results: dict[str, list[Array] | str] = {}
        for profile in profiles or self.profiles:
            if exclusive_engine and profile != "reference":
                continue
            for engine in [exclusive_engine] if exclusive_engine else PROFILES[profile]:
                runtime, kernels = engine.split("/")
                package = runtime.partition("@")[0]
                if buggy_engines & {package, runtime, engine, f"{package}/{kernels}", f"{profile}:{engine}"}:
                    continue
                if engine not in engine_results:
                    engine_results[engine] = self.run(engine, model, inputs)
                result = engine_results[engine]
                if isinstance(result, str):
                    results.errors[engine] = result
                    continue
                results.outputs[profile] = result
                results.engines[profile] = engine
                break
        return results

    def close(self) -> None:
        """Stops the workers."""
        for worker in self._workers.values():
            worker.close()
