"""Installed with the package, so that `mmdefect doctor` can name these files anywhere."""
