"""Prints LiteRT's time in microseconds to load and prepare the first model of a process, excluding imports."""

import sys
from time import perf_counter

from ai_edge_litert.interpreter import Interpreter

if __name__ == "__main__":
    start = perf_counter()
    interpreter = Interpreter(model_path=sys.argv[1], num_threads=1)
    interpreter.allocate_tensors()
    print(1e6 * (perf_counter() - start))
