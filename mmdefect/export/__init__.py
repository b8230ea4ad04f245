"""Export a checkpoint as a bundle."""

import mmdefect.inference  # disables telemetry before ONNX Runtime and NNCF load
import mmdefect.register  # noqa: F401
