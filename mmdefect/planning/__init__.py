"""Choose training settings from a dataset's statistics and a time limit, without PyTorch."""
