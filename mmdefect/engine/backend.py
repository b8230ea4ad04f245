"""Run checkpoints in PyTorch: float32 on the CPU, and float16 in CUDA graphs on a GPU."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mmdefect.compat.device import resolve_device
from mmdefect.engine.checkpoint import read_checkpoint
from mmdefect.inference.backends import Prediction
from mmdefect.inference.bundle import Manifest
from mmdefect.models.cost import compute_model_cost
from mmdefect.models.deployed import Deployed
from mmdefect.models.detectors.base import DecodingDetector
from mmdefect.models.detectors.yolo import DefectDetector
from mmdefect.models.rebuild import rebuild
from mmdefect.ops.letterbox import Size
from mmdefect.utils.errors import RunError
from mmdefect.utils.memory import retain_freed_memory

CPU_BATCH_PIXELS = 8 * 224**2  # larger batches exceed the cache, and are slower
GPU_BATCH_PIXELS = 16 * 640**2
MAX_BATCH_SIZE = 64
WARMUP_STEPS = 2  # cuDNN selects its kernels, which it must not do during a capture


def open_checkpoint(path: Path, device: str) -> tuple[Manifest, TorchBackend]:
    retain_freed_memory()
    checkpoint = read_checkpoint(path)
    return open_network(
        rebuild(checkpoint, path), Manifest.from_checkpoint(checkpoint['meta']), device
    )


def open_network(
    model: DecodingDetector, manifest: Manifest, device: str
) -> tuple[Manifest, TorchBackend]:
    size = manifest.framing.input_size
    manifest.records['cost'] = compute_model_cost(model, size)
    return manifest, TorchBackend(model, size, device)


@dataclass
class Batch:
    images: Tensor  # (capacity, H, W, 3), of which the first `size` are filled
    size: int = 0
    outputs: list[np.ndarray] | None = None  # set at launch; valid after `done`
    done: torch.cuda.Event | None = None


class TorchBackend:
    """Batches the submitted images. A batch runs once it is full or one of its results is awaited.

    It runs in the callers' threads: on a CPU, a worker's second OpenMP team would halve the speed.
    """

    def __init__(self, model: DecodingDetector, input_size: Size, device: str = 'cpu') -> None:
        self.device = resolve_device(device)
        self.is_cuda = self.device.type == 'cuda'
        # The shapes within a two-stage detector vary, so no graph fits it.
        self.uses_graphs = self.is_cuda and isinstance(model, DefectDetector)
        dtype = 'float16' if self.uses_graphs else 'float32'
        self.description = f'PyTorch on {self.device}, {dtype}'
        self.network = Deployed(model, input_size).to(self.device)
        for layer in self.network.modules():  # or autocast would convert them at every replay
            if self.uses_graphs and isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
                layer.half()
        self.image_shape = (*input_size[::-1], 3)
        batch_pixels = GPU_BATCH_PIXELS if self.uses_graphs else CPU_BATCH_PIXELS
        self.batch_size = min(max(batch_pixels // math.prod(input_size), 1), MAX_BATCH_SIZE)
        self.queue_depth = (3 if self.is_cuda else 2) * self.batch_size
        self.graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, tuple[Tensor, Tensor]]] = {}
        self.stream = torch.cuda.Stream(self.device) if self.is_cuda else None
        if self.stream:
            self.stream.wait_stream(torch.cuda.current_stream(self.device))
        self.lock = threading.Lock()
        self.open_batch: Batch | None = None

    def submit(self, image: np.ndarray, latency_mode: bool) -> Callable[[], Prediction]:
        with self.lock:
            if (batch := self.open_batch) is None:
                shape = (self.batch_size, *self.image_shape)
                batch = Batch(torch.empty(shape, dtype=torch.uint8, pin_memory=self.is_cuda))
                self.open_batch = batch
            index = batch.size
            batch.images.numpy()[index] = image
            batch.size += 1
            if batch.size == self.batch_size:
                self._launch(batch)
        return partial(self._get_prediction, batch, index)

    def _get_prediction(self, batch: Batch, index: int) -> Prediction:
        if self.stream and batch.outputs is None:
            with self.lock:  # an event cannot be recorded during a capture
                idle = self.stream.record_event()
            idle.synchronize()  # while the GPU is busy, other threads fill this batch
        with self.lock:
            if batch.outputs is None:
                self._launch(batch)
        if batch.done:
            batch.done.synchronize()
        assert batch.outputs is not None
        return Prediction(*(output[index] for output in batch.outputs))

    @torch.no_grad()
    def _launch(self, batch: Batch) -> None:
        if batch is self.open_batch:
            self.open_batch = None
        images = batch.images[: batch.size]
        if not self.stream:
            batch.outputs = [output.numpy() for output in self.network(images)]
            return
        try:
            with torch.cuda.device(self.device), torch.cuda.stream(self.stream):
                run = self._replay if self.uses_graphs else lambda x: self.network(x.cuda())
                outputs = [output.to('cpu', non_blocking=True) for output in run(images)]
                batch.done = self.stream.record_event()
        except torch.OutOfMemoryError as error:
            raise RunError(f'{self.device} is out of memory. Free some, or use the CPU.') from error
        batch.outputs = [output.numpy() for output in outputs]

    def _replay(self, images: Tensor) -> list[Tensor]:
        capacities = (1, max(self.batch_size // 4, 1), self.batch_size)
        capacity = next(count for count in capacities if count >= len(images))
        if capacity not in self.graphs:
            self.graphs[capacity] = self._capture(capacity)
        graph, static_images, outputs = self.graphs[capacity]
        static_images[: len(images)].copy_(images, non_blocking=True)
        graph.replay()
        return [output[: len(images)] for output in outputs]

    def _capture(self, capacity: int) -> tuple:
        graph = torch.cuda.CUDAGraph()
        images = torch.zeros(capacity, *self.image_shape, dtype=torch.uint8, device=self.device)
        with torch.autocast('cuda', torch.float16, cache_enabled=False):
            for _ in range(WARMUP_STEPS):
                self.network(images)
            # On a stream that no other thread waits on, and on this device rather than the first.
            stream = torch.cuda.Stream(self.device)
            with torch.cuda.graph(graph, stream=stream, capture_error_mode='thread_local'):
                outputs = self.network(images)
        return graph, images, outputs
