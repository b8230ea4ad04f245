"""Box regression losses."""
