"""Benchmarks tflrun against the TFLite runtimes, and generates benchmark models."""

import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent

sys.path.append(str(ROOT / "testdata"))  # for the oracle package
