"""Run the packaged feature network, and extend it to the ONNX model of an anomaly bundle."""

import threading
from typing import Any

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper, version_converter

from mmdefect.anomaly.memory_bank import MemoryBank
from mmdefect.inference.backends.openvino import CORE
from mmdefect.ops.anomaly_map import PATCH_SIZE
from mmdefect.ops.letterbox import Size
from mmdefect.utils import pretrained
from mmdefect.utils.parallel import get_cpu_count

STUDENT = pretrained.DIRECTORY / 'anomaly_student.onnx'
PREFIX = 'anomaly/'
SEARCH_CHUNK = 1024  # vectors per convolution, so that its output stays in the CPU's cache


def load_student(input_size: Size) -> onnx.ModelProto:
    """Return the network from `image`, (1, H, W, 3), to `features`, (1, C, H / 16, W / 16)."""
    model, (width, height) = onnx.load(STUDENT), input_size
    for dimension, length in zip(
        model.graph.input[0].type.tensor_type.shape.dim, (1, height, width, 3), strict=True
    ):
        dimension.dim_value = length
    return model


class FeatureExtractor:
    """Computes unit patch features. It is thread-safe, and each call uses one core."""

    def __init__(self, input_size: Size) -> None:
        count = str(get_cpu_count())
        settings = dict(
            INFERENCE_PRECISION_HINT='f32',
            NUM_STREAMS=count,
            INFERENCE_NUM_THREADS=count,
            ENABLE_HYPER_THREADING='YES',
            ENABLE_CPU_PINNING='NO',
        )
        model = CORE.read_model(load_student(input_size).SerializeToString())
        self.compiled = CORE.compile_model(model, 'CPU', settings)
        self.channel_count = self.compiled.create_infer_request().get_output_tensor().data.shape[1]
        self.local = threading.local()

    def extract_features(self, image: np.ndarray) -> np.ndarray:
        """Map (H, W, 3) 8-bit BGR to (H / 16, W / 16, C)."""
        if not hasattr(self.local, 'request'):
            self.local.request = self.compiled.create_infer_request()
        self.local.request.start_async(image[None])
        self.local.request.wait()
        features = self.local.request.get_output_tensor().data[0].transpose(1, 2, 0)
        return np.divide(features, np.linalg.norm(features, axis=2, keepdims=True), order='C')


def _append_search(graph: onnx.GraphProto, bank: MemoryBank, input_size: Size) -> None:
    """Replace the output `features` with `distances`, as `MemoryBank.compute_distances` does."""

    def add_node(kind: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        name = f'search_{len(graph.node)}'
        names = [x if isinstance(x, str) else f'{name}_{i}' for i, x in enumerate(inputs)]
        graph.initializer.extend(
            numpy_helper.from_array(value, key)
            for key, value in zip(names, inputs, strict=True)
            if not isinstance(value, str)
        )
        graph.node.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    channels, (mean, basis) = np.array([1]), bank.projection
    unit = add_node('Div', 'features', add_node('ReduceL2', 'features', channels))
    centred = add_node('Sub', unit, mean[:, None, None])
    vectors = add_node('Conv', centred, basis.T[..., None, None])
    squared_norm = add_node('ReduceSumSquare', vectors, channels)
    # |v - b|^2 = |v|^2 - (2 v.b - |b|^2), and the second term is a 1x1 convolution.
    maxima = []
    for chunk in np.split(bank.vectors, range(SEARCH_CHUNK, len(bank.vectors), SEARCH_CHUNK)):
        terms = add_node('Conv', vectors, 2 * chunk[..., None, None], -np.square(chunk).sum(1))
        maxima.append(add_node('ReduceMax', terms, channels))
    distances = add_node('Relu', add_node('Sub', squared_norm, add_node('Max', *maxima)))
    add_node('Squeeze', distances, channels)
    graph.node[-1].output[0] = 'distances'
    shape = 1, input_size[1] // PATCH_SIZE, input_size[0] // PATCH_SIZE
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info('distances', onnx.TensorProto.FLOAT, shape))


def _get_opset(model: onnx.ModelProto) -> int:
    return next(entry.version for entry in model.opset_import if not entry.domain)


def build_network(bank: MemoryBank, input_size: Size, detector: bytes | None = None) -> bytes:
    """Return a bundle's network. It includes the network `detector`, which shares its input."""
    model = load_student(input_size)
    _append_search(model.graph, bank, input_size)
    if detector:
        both = onnx.load_from_string(detector), model
        del both[0].graph.value_info[:]  # optional, and stale in old INT8 bundles
        opset = max(map(_get_opset, both))
        model, branch = (
            x if _get_opset(x) == opset else version_converter.convert_version(x, opset)
            for x in both
        )
        graph = compose.add_prefix_graph(branch.graph, PREFIX, rename_outputs=False)
        model.graph.node.append(helper.make_node('Identity', ['image'], [f'{PREFIX}image']))
        model.graph.node.extend(graph.node)
        model.graph.initializer.extend(graph.initializer)
        model.graph.output.extend(graph.output)
    onnx.checker.check_model(model)
    return model.SerializeToString()
