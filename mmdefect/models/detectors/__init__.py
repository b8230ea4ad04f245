"""Detectors that combine a backbone, a neck and a head."""
