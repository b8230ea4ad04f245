"""The training step's fast path on CUDA: graph replay, compilation and asynchronous copies."""
