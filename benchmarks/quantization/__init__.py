"""Compares the accuracy of `tflrun quantize` with TensorFlow's converter and ai-edge-quantizer."""
