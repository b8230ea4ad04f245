"""Runs in the baseline's environment: load mmdefect's weights, check them, and export them."""

import json
import sys
from pathlib import Path

import torch
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel

directory, data_yaml, size = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
stored = torch.load(directory / 'weights.pt')
model = DetectionModel('yolo11n.yaml', nc=len(stored['classes']), verbose=False).eval()
*body, head = model.model
layers = []  # in the order in which they run, which is the same in both
hooks = [
    layer.register_forward_hook(lambda module, *_: layers.append(module))
    for part in body
    for layer in part.modules()
    if isinstance(layer, torch.nn.Conv2d | torch.nn.BatchNorm2d)
]
with torch.no_grad():
    model(stored['image'])
    for hook in hooks:
        hook.remove()
    targets = [x for layer in (*layers, head.cv2, head.cv3) for x in layer.state_dict().values()]
    for target, source in zip(targets, stored['tensors'], strict=True):
        target.copy_(source)
    scores = model(stored['image'])[0][:, 4:].transpose(1, 2)
torch.testing.assert_close(scores, stored['scores'], atol=1e-5, rtol=1e-3)

model.names = dict(enumerate(stored['classes']))
path = directory / 'peer.pt'
torch.save(dict(model=model, train_args=dict(imgsz=size, task='detect')), path)
int8 = dict(int8=True, data=data_yaml)
formats = dict(onnx=('onnx', {}), openvino=('openvino', {}), openvino_int8=('openvino', int8))
paths = {
    name: str(YOLO(path).export(format=format_name, imgsz=size, **options))
    for name, (format_name, options) in formats.items()
}
print('REPORT', json.dumps(dict(pytorch=str(path), **paths)))
