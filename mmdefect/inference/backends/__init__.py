"""The back ends that run a network. Each is imported on demand."""

import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from mmdefect.inference.bundle import (
    Manifest,
    find_model,
    is_bundle,
    read_manifest,
    read_network,
)
from mmdefect.utils import pretrained
from mmdefect.utils.errors import InputError, RunError
from mmdefect.utils.memory import gc_disabled

BUNDLE_BACKENDS = ('openvino', 'onnxruntime')


class Prediction(NamedTuple):
    """A network's dense output for one input, before NMS."""

    boxes: np.ndarray = np.zeros((0, 4), np.float32)  # (N, 4) xyxy in input pixels
    scores: np.ndarray = np.zeros((0, 0), np.float32)  # (N, classes)
    distances: np.ndarray | None = None  # (H / 16, W / 16), from each patch to the good images


class Backend(Protocol):
    """Runs a network. Implementations are thread-safe."""

    description: str
    queue_depth: int  # inputs to keep in flight for full throughput

    def submit(self, image: np.ndarray, latency_mode: bool) -> Callable[[], Prediction]:
        """Start inference on (H, W, 3) 8-bit BGR, and return a function that waits for the output.

        The caller may overwrite `image` once this returns. `latency_mode` uses all CPU cores;
        otherwise each input in flight uses one.
        """


class ForkGuard:
    """Raises where inference would deadlock: a forked child inherits no worker threads."""

    pid: int | None = None  # of the process that first ran inference

    def check_process(self) -> None:
        self.pid = self.pid or os.getpid()
        if self.pid != os.getpid():
            raise RunError(
                'Inference ran before fork(), so it cannot run in this child process. Use threads, '
                "or multiprocessing's spawn or forkserver start method."
            )


def open_model(path: Path, backend: str | None, device: str) -> tuple[Manifest, Backend]:
    """Open a bundle or a checkpoint."""
    path = find_model(path)
    if not is_bundle(path):
        if backend:
            raise InputError(f'{backend} runs bundles. Make one with `mmdefect export {path}`.')
        with gc_disabled():
            from mmdefect.engine.backend import open_checkpoint

        return open_checkpoint(path, device)
    if device not in ('auto', 'cpu'):
        hint = ' instead.'
        if pretrained.is_pretrained(path):
            hint = f' {pretrained.get_checkpoint(path)}'
        raise InputError(f'A bundle runs on the CPU. For a GPU, give the checkpoint{hint}')
    if backend not in (None, *BUNDLE_BACKENDS):
        raise InputError(f'`backend` must be one of {BUNDLE_BACKENDS}, got {backend!r}.')
    manifest = read_manifest(path)
    return manifest, open_backend(read_network(path, manifest), manifest, backend)


def list_installed_backends() -> list[str]:
    """Return the bundle back ends that this platform has, the fastest first."""
    return [name for name in BUNDLE_BACKENDS if importlib.util.find_spec(name)]


def open_backend(network: bytes, manifest: Manifest, name: str | None = None) -> Backend:
    installed = list_installed_backends()
    if not installed or name not in (None, *installed):
        raise InputError(
            f'The back end {name or "onnxruntime"} is not installed. '
            + (f'Omit `backend` to use {installed[0]}.' if installed else 'Run `mmdefect doctor`.')
        )
    if (name or installed[0]) == 'onnxruntime':
        from mmdefect.inference.backends.onnxruntime import OnnxRuntimeBackend

        return OnnxRuntimeBackend(network, manifest)
    from mmdefect.inference.backends.openvino import OpenVINOBackend

    return OpenVINOBackend(network, manifest)
