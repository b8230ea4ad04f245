"""Run a trained model. Only the back end for checkpoints imports torch."""

from mmdefect.utils.telemetry import disable_telemetry

disable_telemetry()
