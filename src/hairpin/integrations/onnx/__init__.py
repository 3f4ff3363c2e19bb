"""A policy as an ONNX file, and the donkeycar part that drives by one. Needs the `onnx` extra."""
