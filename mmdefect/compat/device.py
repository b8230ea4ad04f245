"""Select the device, which MMEngine fixes at import and offers no setting for, and its dtype."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from mmengine.device import utils as device_utils

from mmdefect.utils.errors import InputError

logger = logging.getLogger(__name__)


def resolve_device(name: str = 'auto') -> torch.device:
    """Return the working device for `auto`, `cpu`, `cuda`, `cuda:N` or `N`.

    `auto` never selects Apple's MPS, where channels-last training is reported to be wrong.
    """
    if name == 'cpu' or (name == 'auto' and not torch.cuda.is_available()):
        return torch.device('cpu')
    if not re.fullmatch(r'auto|cuda|(cuda:)?\d+', name):
        raise InputError(f"Unknown device '{name}'. Use auto, cpu, cuda or cuda:N.")
    index = int(name.split(':')[-1] if name[-1].isdigit() else os.environ.get('LOCAL_RANK', 0))
    if index >= (gpu_count := torch.cuda.device_count()):
        raise InputError(f"No device '{name}': PyTorch sees {gpu_count} GPUs. Use `device` cpu.")
    device = torch.device('cuda', index)
    try:
        torch.ones(1, device=device).add_(1).item()
    except RuntimeError as error:  # no kernels for this GPU, a bad driver, or no free memory
        message = f'PyTorch cannot run on {device}: {str(error).splitlines()[0].rstrip(".")}.'
        if name != 'auto' or 'LOCAL_RANK' in os.environ:  # all ranks need one kind of device
            raise InputError(f'{message} Use `device` cpu.') from error
        logger.warning(f'{message} Using the CPU.')
        return torch.device('cpu')
    return device


def select_device(name: str = 'auto') -> str:
    """Make MMEngine use the device `name`; return `cpu` or `cuda`."""
    device = resolve_device(name)
    if device.type == 'cuda':
        torch.cuda.set_device(device)
    device_utils.DEVICE = device.type
    return device.type


def get_fastest_dtype(device: torch.device) -> torch.dtype:
    """Return the 16-bit type that this hardware computes natively, or else float32."""
    if device.type == 'cuda':
        is_ampere = torch.cuda.get_device_capability(device)[0] >= 8
        return torch.bfloat16 if is_ampere else torch.float16
    # oneDNN also claims bfloat16 on AVX-512 CPUs that only emulate it, slower than float32.
    is_native = device.type == 'cpu' and torch.cpu.get_capabilities().get('avx512_bf16', False)
    return torch.bfloat16 if is_native and torch.backends.mkldnn.is_available() else torch.float32


@contextmanager
def disable_tf32() -> Iterator[None]:
    """By default, cuDNN rounds the operands of float32 convolutions to 10 mantissa bits."""
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    previous, convolutions.fp32_precision = convolutions.fp32_precision, 'ieee'
    try:
        yield
    finally:
        convolutions.fp32_precision = previous
