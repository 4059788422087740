"""Common network architectures with seeded random weights."""
