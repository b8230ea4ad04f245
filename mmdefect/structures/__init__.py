"""Detections and box geometry."""
