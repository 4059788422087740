"""Generates test cases for tflrun and records the outputs of the TFLite runtimes."""
