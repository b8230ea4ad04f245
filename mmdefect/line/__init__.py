"""Unattended inspection of a production line, coil after coil. No torch imports."""
