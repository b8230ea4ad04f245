"""Scoring of detections. Nothing here imports torch."""
