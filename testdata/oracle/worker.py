"""Runs models for the parent process, inside the virtual environment of one runtime.

Started as `python -m oracle.worker RUNTIME FD`. The runtime is imported once. A forked child then handles requests
until one fails, so an abort costs only a fork, and a corrupted heap is never reused for the next model.
"""

import importlib
import importlib.util
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = list[NDArray[Any]]
InvokeFunction = Callable[[Arrays], Arrays]
Loader = Callable[[bytes, str], InvokeFunction]
# Takes a model, a key of _RESOLVERS and a thread count, and returns the wrapper of the C++ interpreter.
InterpreterFactory = Callable[[bytes, str, int], Any]

_RESOLVERS = {"default": 1, "reference": 2, "optimized": 3}
_TIMEOUT_SECONDS = 600
_MICRO_ARENA_BYTES = 1 << 22
_MICRO_MODULE = "tflite_micro.python.tflite_micro.runtime"
_MICRO_ABORT_STATUS = 15  # a CIRCULAR_BUFFER has ended the invocation
_EXIT_DISCONNECTED = 3


def set_inputs(interpreter: Any, inputs: Arrays) -> None:
    """Copies `inputs` into the interpreter's input tensors, resizing those whose shapes differ."""
    for index, value in zip(interpreter.InputIndices(), inputs, strict=True):
        if tuple(interpreter.TensorSize(index, 0)) != value.shape:
            interpreter.ResizeInputTensor(index, np.array(value.shape, np.int32), False)
    interpreter.AllocateTensors()
    for index, value in zip(interpreter.InputIndices(), inputs, strict=True):
        interpreter.SetTensor(index, value)


def _make_tflite_loader(create_interpreter: InterpreterFactory) -> Loader:
    def load_model(model: bytes, kernels: str) -> InvokeFunction:
        interpreter = create_interpreter(model, kernels, 1)

        def read_tensor(index: int) -> NDArray[Any]:
            shape = tuple(interpreter.TensorSize(index, 0))
            if 0 in shape:  # GetTensor rejects an empty tensor that has no allocation
                return np.empty(shape, interpreter.TensorType(index, 0))
            values = np.asarray(interpreter.GetTensor(index, 0))
            return values.astype(np.bytes_) if values.dtype == object else values  # strings are objects

        def invoke(inputs: Arrays) -> Arrays:
            set_inputs(interpreter, inputs)
            interpreter.Invoke()
            return [read_tensor(index) for index in interpreter.OutputIndices()]

        return invoke

    return load_model


def _import_tensorflow() -> InterpreterFactory:
    # Loading the extension by its path skips the many seconds that `import tensorflow` takes.
    package = importlib.util.find_spec("tensorflow")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("tensorflow")
    name = "_pywrap_tensorflow_interpreter_wrapper"
    sys.path.append(str(Path(package.origin).parent / "lite/python/interpreter_wrapper"))
    create_interpreter = importlib.import_module(name).CreateWrapperFromBuffer
    return lambda model, kernels, thread_count: create_interpreter(
        model, _RESOLVERS[kernels], [], [], False, False, thread_count, False
    )


def _import_litert() -> InterpreterFactory:
    create_interpreter = importlib.import_module(
        "ai_edge_litert.interpreter"
    )._interpreter_wrapper.CreateWrapperFromBuffer
    experimental_flags = (False,) * 4  # all disabled
    return lambda model, kernels, thread_count: create_interpreter(
        model, _RESOLVERS[kernels], [], [], False, False, thread_count, *experimental_flags
    )


FACTORY_IMPORTERS = {"tensorflow": _import_tensorflow, "litert": _import_litert}


def create_micro_interpreter(model: bytes, arena_bytes: int = _MICRO_ARENA_BYTES) -> Any:
    """Returns a TFLite Micro interpreter whose arena is `arena_bytes` plus ten times the model size."""
    runtime = importlib.import_module(_MICRO_MODULE)
    return runtime.Interpreter.from_bytes(model, arena_size=arena_bytes + 10 * len(model))


def _make_micro_loader() -> Loader:
    runtime = importlib.import_module(_MICRO_MODULE)

    def load_model(model: bytes, _kernels: str) -> InvokeFunction:
        interpreter = create_micro_interpreter(model)
        output_count = runtime.schema_fb.Model.GetRootAsModel(model, 0).Subgraphs(0).OutputsLength()

        def invoke(inputs: Arrays) -> Arrays:
            for index, value in enumerate(inputs):
                interpreter.set_input(value, index)
            if interpreter.invoke() not in (0, _MICRO_ABORT_STATUS):
                raise RuntimeError("invoke failed")
            return [np.array(interpreter.get_output(index)) for index in range(output_count)]

        return invoke

    return load_model


def _run_samples(load_model: Loader, model: bytes, kernels: str, inputs: Arrays) -> Arrays:
    # The interpreter is freed on return, so heap corruption aborts during this request and not the next one.
    invoke = load_model(model, kernels)
    sample_outputs = [
        invoke([np.array(values[i]) for values in inputs]) for i in range(len(inputs[0]) if inputs else 1)
    ]
    return [np.stack(values) for values in zip(*sample_outputs, strict=True)]


def _handle_requests(handler: Callable[..., Any], parent: Connection) -> int:
    while True:
        try:
            request = parent.recv()
        except EOFError:
            return _EXIT_DISCONNECTED
        signal.alarm(_TIMEOUT_SECONDS)
        try:
            result = handler(*request)
        except Exception as error:
            signal.alarm(0)
            parent.send(" ".join(str(error).split()))
            return 0
        signal.alarm(0)
        parent.send(result)


def serve(handler: Callable[..., Any]) -> None:
    """Replies to each request with the result of `handler` or an error message, until the parent disconnects."""
    parent = Connection(int(sys.argv[2]))
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # the runtimes log every rejected model
    while True:
        if os.fork() == 0:
            os._exit(_handle_requests(handler, parent))
        status = os.waitstatus_to_exitcode(os.wait()[1])
        if status == _EXIT_DISCONNECTED:
            return
        if status != 0:
            parent.send(f"aborted with status {status}")


if __name__ == "__main__":
    serve(
        partial(
            _run_samples,
            _make_micro_loader() if sys.argv[1] == "micro" else _make_tflite_loader(FACTORY_IMPORTERS[sys.argv[1]]()),
        )
    )
