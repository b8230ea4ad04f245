"""OpenVINO, NNCF and ONNX Runtime report usage by default, starting when they are imported."""

import os


def disable_telemetry() -> None:
    """Call before importing any of them. It changes this process only, and no file."""
    os.environ.update(OPENVINO_TELEMETRY_OPTOUT='1', ORT_DISABLE_TELEMETRY='1')
