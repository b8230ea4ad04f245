"""MMDetection's analysis scripts, for mmdefect's configs and datasets."""
