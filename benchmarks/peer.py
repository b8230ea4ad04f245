"""Convert datasets and weights for Ultralytics, which runs in a separate environment."""

import json
import shutil
from pathlib import Path

import numpy as np
import torch
from measure import run

from mmdefect.data.store import get_annotation_path, read_split
from mmdefect.engine.checkpoint import read_checkpoint
from mmdefect.models.rebuild import rebuild


def create_peer_environment(directory: Path) -> dict[str, str]:
    """Environment variables that disable downloads and telemetry; a local font is provided."""
    from matplotlib.font_manager import findfont

    (directory / 'Ultralytics').mkdir(parents=True, exist_ok=True)
    shutil.copy(findfont('DejaVu Sans'), directory / 'Ultralytics/Arial.ttf')
    return dict(
        YOLO_OFFLINE='True',
        YOLO_AUTOINSTALL='False',
        YOLO_CONFIG_DIR=str(directory),
        OPENVINO_TELEMETRY_OPTOUT='1',
        ORT_DISABLE_TELEMETRY='1',
    )


def write_yolo_dataset(data: Path, directory: Path) -> Path:
    for name in ('train', 'val'):
        split = read_split(get_annotation_path(data, name))
        for kind in ('images', 'labels'):
            (directory / kind / name).mkdir(parents=True)
        for image in split.images:
            shutil.copy(data / 'images' / image.file_name, directory / 'images' / name)
            xyxy = image.boxes / (image.size * 2)
            top_left, bottom_right = xyxy[:, :2], xyxy[:, 2:]
            rows = np.column_stack(
                [image.labels, (top_left + bottom_right) / 2, bottom_right - top_left]
            )
            np.savetxt(
                (directory / 'labels' / name / image.file_name).with_suffix('.txt'), rows, '%g'
            )
    data_yaml = dict(
        path=str(directory), train='images/train', val='images/val', names=split.classes
    )
    (directory / 'data.yaml').write_text(json.dumps(data_yaml))
    return directory / 'data.yaml'


def export_for_peer(
    python: str, checkpoint: Path, data: Path, img_size: int, directory: Path
) -> dict[str, str]:
    """Load YOLO11n weights into Ultralytics' YOLO11n, and return its exports by format."""
    stored = read_checkpoint(checkpoint)
    model, layers = rebuild(stored, checkpoint), []
    head = model.bbox_head.head_module
    for part in (model.backbone, model.neck):
        for layer in part.modules():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.BatchNorm2d):
                layer.register_forward_hook(lambda module, *_: layers.append(module))
    image = torch.rand(1, 3, 96, 96)
    with torch.no_grad():
        scores = model.decode(image)[1]
    tensors = [
        x
        for layer in (*layers, head.reg_preds, head.cls_preds)
        for x in layer.state_dict().values()
    ]
    classes = stored['meta']['dataset_meta']['classes']
    directory.mkdir(parents=True, exist_ok=True)
    torch.save(
        dict(tensors=tensors, image=image, scores=scores, classes=classes), directory / 'weights.pt'
    )
    data_yaml = write_yolo_dataset(data, directory / 'data')
    script = Path(__file__).with_name('peer_export.py')
    return run(
        python, script, directory, data_yaml, img_size, **create_peer_environment(directory)
    ).report
