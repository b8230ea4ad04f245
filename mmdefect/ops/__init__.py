"""Letterboxing, NMS, tiling and merging."""
