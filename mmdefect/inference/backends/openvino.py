"""OpenVINO on the CPU: the default for bundles."""

import contextlib
import hashlib
import io
import os
import platform
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path

import numpy as np
import openvino as ov
from platformdirs import user_cache_path

from mmdefect.inference.backends import ForkGuard, Prediction
from mmdefect.inference.bundle import Manifest, require_matching_shapes
from mmdefect.utils.files import atomic_write
from mmdefect.utils.parallel import get_cpu_count

MAX_CACHED_MODELS = 16
DIGEST_BYTES = 32
PRECISION_NAMES = dict(f32='float32', bf16='bfloat16', f16='float16')
# One per process. Each Core installs its own signal stack, and destroying two out of order leaves
# a freed stack installed, so the next signal crashes the process.
CORE = ov.Core()
# The first use of `Tensor.data` deadlocks if it happens in two threads at once.
ov.Tensor(ov.Type.u8, [1]).data.fill(0)
FORK_GUARD = ForkGuard()  # the worker threads belong to the Core, not to a compiled model


def get_fastest_dtype() -> str:
    return CORE.get_property('CPU', 'INFERENCE_PRECISION_HINT').get_type_name()


class OpenVINOBackend:
    """Compiles the network once for single images and once for streams, each on first use."""

    def __init__(self, network: bytes, manifest: Manifest) -> None:
        self.network, self.sha256 = network, manifest.sha256
        self.output_names = manifest.output_names
        _verify_network(network, manifest)
        # INT8 is faster with float32 than with bfloat16 between its quantised layers.
        self.dtype = get_fastest_dtype() if manifest.precision == 'auto' else 'f32'
        precision = 'INT8' if manifest.precision == 'int8' else PRECISION_NAMES[self.dtype]
        self.description = f'OpenVINO, {precision}'
        self.thread_count = get_cpu_count()
        self.queue_depth = 2 * self.thread_count + 2
        self.lock = threading.Lock()
        self.compiled: dict[bool, ov.CompiledModel] = {}
        self.idle_requests: dict[bool, deque] = {True: deque(), False: deque()}

    def submit(self, image: np.ndarray, latency_mode: bool) -> Callable[[], Prediction]:
        buffers = None
        with contextlib.suppress(IndexError):
            buffers = self.idle_requests[latency_mode].pop()
        request, pixels, outputs = buffers = buffers or self._create_request(latency_mode)
        pixels[:] = image
        if not latency_mode:
            request.start_async()

        def wait_for_output() -> Prediction:
            if latency_mode:  # synchronous, to avoid a thread switch
                request.infer(share_outputs=True)
            else:
                request.wait()
            output = Prediction(**{name: view.copy() for name, view in outputs.items()})
            self.idle_requests[latency_mode].append(buffers)
            return output

        return wait_for_output

    def _create_request(self, latency_mode: bool) -> tuple:
        """Return an inference request, and views of its input and output tensors."""
        FORK_GUARD.check_process()
        with self.lock:
            if latency_mode not in self.compiled:
                self.compiled[latency_mode] = self._compile_model(
                    stream_count=1 if latency_mode else self.thread_count
                )
        request = self.compiled[latency_mode].create_infer_request()
        outputs = {name: request.get_tensor(name).data[0] for name in self.output_names}
        return request, request.get_tensor('image').data[0], outputs

    def _compile_model(self, stream_count: int) -> ov.CompiledModel:
        settings = dict(
            INFERENCE_PRECISION_HINT=self.dtype,
            NUM_STREAMS=str(stream_count),
            INFERENCE_NUM_THREADS=str(self.thread_count),
            ENABLE_HYPER_THREADING='YES',
            ENABLE_CPU_PINNING='NO',  # a line PC runs other programs too
        )
        cpu = CORE.get_property('CPU', 'FULL_DEVICE_NAME')
        key = repr((self.sha256, settings, ov.__version__, cpu, platform.node()))
        path = user_cache_path('mmdefect') / f'{hashlib.sha256(key.encode()).hexdigest()}.blob'
        # The cache only saves time: recompile if the entry is missing or corrupt.
        with contextlib.suppress(OSError, RuntimeError):
            stored = path.read_bytes()
            if hashlib.sha256(blob := stored[DIGEST_BYTES:]).digest() == stored[:DIGEST_BYTES]:
                return CORE.import_model(io.BytesIO(blob), 'CPU', settings)
        compiled = CORE.compile_model(CORE.read_model(self.network), 'CPU', settings)
        with contextlib.suppress(OSError):
            _write_cache(path, compiled.export_model().getvalue())
        return compiled


def _verify_network(network: bytes, manifest: Manifest) -> None:
    """Parsing the network delays the start, so a marker file records each successful check."""
    class_counts = len(manifest.classes), manifest.known_class_count
    key = repr((manifest.sha256, manifest.framing.input_size, class_counts))
    marker = user_cache_path('mmdefect') / f'{hashlib.sha256(key.encode()).hexdigest()}.verified'
    if not os.path.exists(marker):  # noqa: PTH110 (false for an unreadable cache too)
        model = CORE.read_model(network)
        names = {'image', *Prediction._fields}  # a port also has the names of fused tensors
        shapes = {
            name: port.partial_shape.get_max_shape()
            for port in (*model.inputs, *model.outputs)
            for name in port.names & names
        }
        require_matching_shapes(manifest, shapes)
        with contextlib.suppress(OSError):
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()


def _write_cache(path: Path, blob: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(hashlib.sha256(blob).digest() + blob)
    by_age = sorted(path.parent.glob('*.blob'), key=lambda other: other.stat().st_mtime)
    for old in by_age[:-MAX_CACHED_MODELS]:
        old.unlink()
