"""The work of each command as a Python function. Only `train` and `test` import PyTorch."""
