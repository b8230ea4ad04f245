"""Learn what good surface looks like, without labels and without PyTorch."""
