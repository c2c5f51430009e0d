"""ONNX building blocks."""
