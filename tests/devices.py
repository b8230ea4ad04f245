import pytest
import torch

CUDA_MARKS = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason='needs a CUDA GPU'),
]
DEVICES = ['cpu', pytest.param('cuda', marks=CUDA_MARKS)]
