"""Optimizers, their wrapper and its constructor."""
