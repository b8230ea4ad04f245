"""Quantize an ONNX model to INT8 with NNCF."""

import contextlib
import copy
import io
import logging
import sys
from pathlib import Path

import nncf
import numpy as np
import onnx
import onnxruntime
from nncf.quantization import range_estimator as ranges
from onnx import numpy_helper

from mmdefect.data.store import StoredImage, StoredSplit
from mmdefect.io.images import read_8_bit, to_bgr
from mmdefect.ops.tiling import TilingConfig
from mmdefect.planning.sample_weights import select_images
from mmdefect.utils.parallel import map_in_threads

CALIBRATION_IMAGE_COUNT = 100
MAX_BATCH_SIZE, MAX_BATCH_PIXELS = 10, 2 * 640**2  # NNCF holds every activation of a batch
MIN_BATCH_SIZE_FOR_MEDIAN = 5
PIXEL_STEP = 1.001  # keeps all 256 levels; at exactly 1, OpenVINO runs the stem in float32


def read_calibration_inputs(
    root: Path, split: StoredSplit, tiling: TilingConfig, white_level: int | None
) -> list[np.ndarray]:
    """Network inputs of every class, shuffled; with tiling, the tile centred on the first box."""
    selected = select_images([x.labels.tolist() for x in split.images], CALIBRATION_IMAGE_COUNT)
    indices = np.random.default_rng(0).permutation(selected)

    def read_input(image: StoredImage) -> np.ndarray:
        path = root / 'images' / image.file_name
        pixels, size, _ = read_8_bit(path, white_level, tiling.get_working_size)
        if not tiling.tile:
            return to_bgr(tiling.get_input_transforms(size)[0](pixels))
        box = image.boxes[0] if len(image.boxes) else np.array([0, 0, *size])
        centre = (box[:2] + box[2:]) / 2 * tiling.get_scale(size)
        max_origin = np.maximum(np.subtract(pixels.shape[1::-1], tiling.input_size), 0)
        left, top = (centre - np.divide(tiling.input_size, 2)).clip(0, max_origin).astype(int)
        return to_bgr(tiling.crop_tile((left, top), pixels)).copy()

    return list(map_in_threads(read_input, [split.images[i] for i in indices], 'Reading images'))


def _find_decoding_nodes(graph: onnx.GraphProto) -> list[str]:
    """The nodes after the last convolutions: 8 bits cannot represent box coordinates."""
    tensors, names = {output.name for output in graph.output}, []
    for node in reversed(graph.node):
        if node.op_type != 'Conv' and tensors.intersection(node.output):
            names.append(node.name)
            tensors.update(node.input)
    return names


def _fix_activation_quantizers(graph: onnx.GraphProto) -> None:
    """Make activations unsigned, and preserve all 256 levels of the input image.

    NNCF's signed quantizers are equivalent, but OpenVINO computes wrong results from them after
    a concatenation. An input range fitted to the calibration images would clip brighter images.
    """
    constants = {tensor.name: tensor for tensor in graph.initializer}

    def assign(name: str, value: np.ndarray) -> None:
        constants[name].CopyFrom(numpy_helper.from_array(value, name))

    pixels = {'image'}
    for node in graph.node:
        if node.op_type in ('Cast', 'Transpose', 'Pad') and node.input[0] in pixels:
            pixels.update(node.output)
        if node.op_type == 'QuantizeLinear':
            source, scale, zero = node.input
            zero_point = numpy_helper.to_array(constants[zero])
            if source in pixels:
                assign(scale, np.full_like(zero_point, PIXEL_STEP, np.float32))
                assign(zero, np.zeros_like(zero_point, np.uint8))
            elif zero_point.dtype == np.int8:
                assign(zero, np.array(zero_point.astype(int) + 128, np.uint8))


def _set_batch_size(model: onnx.ModelProto, batch_size: int) -> onnx.ModelProto:
    """Scale the first dimension of the inputs, outputs and constant shape operands."""
    graph = model.graph
    previous_size = graph.input[0].type.tensor_type.shape.dim[0].dim_value
    values = {x.name: x.type.tensor_type.shape.dim for x in (*graph.value_info, *graph.output)}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == 'Reshape' or (node.op_type == 'Resize' and len(node.input) == 4):
            first, *rest = (x.dim_value for x in values[node.output[0]])
            shape = np.array([first * batch_size // previous_size, *rest], np.int64)
            node.input[-1] = name = f'{node.name}_shape'
            constants[name] = numpy_helper.from_array(shape, name)
    used = {name for node in graph.node for name in node.input}
    tensors = [copy.copy(tensor) for name, tensor in constants.items() if name in used]
    del graph.initializer[:], graph.value_info[:]
    graph.initializer.extend(tensors)
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = batch_size
    return onnx.shape_inference.infer_shapes(model, strict_mode=True)


def _load_batched(network: bytes, batch: np.ndarray) -> tuple[onnx.ModelProto, int]:
    """Return the model for batches like `batch`, or for single images if that changes its output.

    Most of NNCF's calibration time is overhead per batch.
    """

    def compute_last_scores(serialized: bytes, images: np.ndarray) -> np.ndarray:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # fatal errors only
        session = onnxruntime.InferenceSession(serialized, options, ['CPUExecutionProvider'])
        return session.run(['scores'], dict(image=images))[0][-1]

    with contextlib.suppress(Exception):  # ONNX Runtime's errors have no other common base
        model = _set_batch_size(onnx.load_from_string(network), len(batch))
        actual = compute_last_scores(model.SerializeToString(), batch)
        if np.allclose(actual, compute_last_scores(network, batch[-1:]), atol=1e-4):
            return model, len(batch)
    return onnx.load_from_string(network), 1


def _choose_range_estimator(batch_size: int) -> ranges.RangeEstimatorParameters:
    """Return the median of the batches' activation ranges, or for small batches their union.

    One outlier image can widen the union sixfold, as in PSC-YOLO, whose CPCA squares its input.
    A typical single image's range, which is NNCF's default, clips the strongest defects.
    """
    if batch_size < MIN_BATCH_SIZE_FOR_MEDIAN:
        return ranges.RangeEstimatorParametersSet.MINMAX
    lower, upper = (
        ranges.StatisticsCollectorParameters(statistic, ranges.AggregatorType.MEDIAN)
        for statistic in (ranges.StatisticsType.MIN, ranges.StatisticsType.MAX)
    )
    return ranges.RangeEstimatorParameters(lower, upper)


def quantize(network: bytes, inputs: list[np.ndarray]) -> bytes:
    onnxruntime.disable_telemetry_events()  # Windows builds ignore the environment variable
    batch_size = np.clip(MAX_BATCH_PIXELS // (inputs[0].size // 3), 1, MAX_BATCH_SIZE)
    model, batch_size = _load_batched(network, np.stack(inputs[:batch_size]))
    starts = range(0, len(inputs), batch_size)  # the last batch wraps around
    batches = [np.stack([inputs[(x + i) % len(inputs)] for i in range(batch_size)]) for x in starts]
    logging.getLogger('nncf').setLevel(logging.ERROR)  # nncf.set_log_level also changes handlers
    logging.getLogger('torch.utils.cpp_extension').setLevel(logging.ERROR)  # 'no CUDA runtime'
    ignored = nncf.Scope(_find_decoding_nodes(model.graph), types=['Softmax'], validate=False)
    # NNCF draws its progress bars on stdout, even where that is a log file.
    with contextlib.redirect_stdout(sys.stderr if sys.stderr.isatty() else io.StringIO()):
        quantized = nncf.quantize(
            model,
            nncf.Dataset(batches, lambda batch: dict(image=batch)),
            preset=nncf.QuantizationPreset.MIXED,  # SiLU's output is far from symmetric
            subset_size=len(batches),
            ignored_scope=ignored,
            advanced_parameters=nncf.AdvancedQuantizationParameters(
                activations_range_estimator_params=_choose_range_estimator(batch_size)
            ),
        )
    _fix_activation_quantizers(quantized.graph)
    del quantized.graph.value_info[:]  # the quantizers' types have changed
    quantized = onnx.shape_inference.infer_shapes(quantized)
    return (_set_batch_size(quantized, 1) if batch_size > 1 else quantized).SerializeToString()
