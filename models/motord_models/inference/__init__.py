"""ONNX models, and the front ends (feature extractors) that compute their inputs."""
