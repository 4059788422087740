"""Estimates the cost of a model on ARM64 cores, from QEMU's basic-block counts and llvm-mca's pipeline models."""
