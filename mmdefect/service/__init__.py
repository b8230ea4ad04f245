"""The HTTP service. No torch imports."""
