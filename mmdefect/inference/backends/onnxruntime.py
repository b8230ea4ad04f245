"""ONNX Runtime on the CPU: the portable back end for bundles."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort

from mmdefect.inference.backends import Prediction
from mmdefect.inference.bundle import Manifest, require_matching_shapes
from mmdefect.utils.parallel import get_cpu_count

ort.disable_telemetry_events()  # Windows' own builds ignore the environment variable


class OnnxRuntimeBackend:
    def __init__(self, network: bytes, manifest: Manifest) -> None:
        self.network, self.output_names = network, manifest.output_names
        self.description = f'ONNX Runtime, {"INT8" if manifest.precision == "int8" else "float32"}'
        self.thread_count = get_cpu_count()
        self.queue_depth = 2 * self.thread_count + 2
        self.pool = ThreadPoolExecutor(self.thread_count)
        self.lock = threading.Lock()
        self.sessions: dict[bool, ort.InferenceSession] = {}
        session = self._get_session(latency_mode=False)
        shapes = {x.name: x.shape for x in (*session.get_inputs(), *session.get_outputs())}
        require_matching_shapes(manifest, shapes)

    def submit(self, image: np.ndarray, latency_mode: bool) -> Callable[[], Prediction]:
        return self.pool.submit(self._run_session, image.copy(), latency_mode).result

    def _get_session(self, latency_mode: bool) -> ort.InferenceSession:
        with self.lock:
            if latency_mode not in self.sessions:
                options = ort.SessionOptions()
                options.intra_op_num_threads = self.thread_count if latency_mode else 1
                providers = ['CPUExecutionProvider']
                self.sessions[latency_mode] = ort.InferenceSession(self.network, options, providers)
            return self.sessions[latency_mode]

    def _run_session(self, image: np.ndarray, latency_mode: bool) -> Prediction:
        outputs = self._get_session(latency_mode).run(self.output_names, dict(image=image[None]))
        return Prediction(**{k: x[0] for k, x in zip(self.output_names, outputs, strict=True)})
