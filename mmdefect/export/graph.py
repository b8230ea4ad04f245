"""Convert a detector to an ONNX model of standard operators."""

import onnx
import torch

from mmdefect.models.deployed import Deployed
from mmdefect.models.detectors.yolo import DefectDetector
from mmdefect.ops.letterbox import Size
from mmdefect.utils.errors import RunError
from mmdefect.utils.memory import gc_disabled

OPSET = 18  # the exporter's lowest without a version conversion


@gc_disabled()
def to_onnx(model: DefectDetector, input_size: Size) -> bytes:
    """Serialize `model` for one (1, H, W, 3) uint8 input of `input_size`."""
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    try:
        program = torch.onnx.export(
            Deployed(model, input_size),
            (torch.zeros(1, *input_size[::-1], 3, dtype=torch.uint8),),
            input_names=['image'],
            output_names=['boxes', 'scores'],
            opset_version=OPSET,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition('\n')[0]
        raise RunError(f'torch.export cannot export this network: {cause[:300]}') from error
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # module paths and FX source of every node
    network = program.model_proto.SerializeToString()
    onnx.checker.check_model(network)
    return network
