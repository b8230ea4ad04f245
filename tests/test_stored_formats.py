"""Files of released formats must open. The fixtures are literals, independent of the writers."""

import csv
import hashlib
import io
import json
import sqlite3
import zlib
from contextlib import closing

import numpy as np
import onnx
import pytest
import torch
from mmengine import Config

from mmdefect import Detector, InputError
from mmdefect.data.store import read_split
from mmdefect.inference.bundle import read_manifest, write_manifest
from mmdefect.studies.runs import read_finished_runs
from mmdefect.utils.pretrained import BUNDLE
from tests.blobs import SCRATCH, draw_patches, write_dataset, write_frame
from tests.helpers import build_model, write_text_file

NETWORK_FILE = """
<ir_version: 8, opset_import: ["": 17]>
constant (uint8[1, 64, 64, 3] image) => (float[1, 1, 4] boxes, float[1, 1, 2] scores)
<float[1, 1, 4] box = {8, 8, 24, 40}, float[1, 1, 2] score = {0.5, 0.5}> {
    pixels = Cast<to = 1>(image)
    mean = ReduceMean<keepdims = 0>(pixels)
    boxes = Add(box, mean)
    scores = Add(score, mean)
}
"""


def test_bundle_format_1(tmp_path):
    network = onnx.parser.parse_model(NETWORK_FILE).SerializeToString()
    (tmp_path / 'model.onnx').write_bytes(network)
    manifest = dict(
        mmdefect_format=1,
        classes=['pit', 'scratch'],
        framing=dict(input_size=[64, 64], tile=None, overlap=0.2, whole_frame=False),
        white_level=4095,
        suppression=dict(score_thr=0.001, iou_thr=0.5, voting=True, nms_pre=99, max_per_img=9),
        thresholds=dict(pit=0.6, scratch=0.4),
        precision='auto',
        sha256=hashlib.sha256(network).hexdigest(),
        records={},
    )
    write_text_file(tmp_path / 'manifest.json', manifest)
    detections = Detector(tmp_path)(np.zeros((128, 128), np.uint16))
    assert detections.to_records() == [dict(label='scratch', score=0.5, box=[16, 16, 48, 80])]


def test_manifest_round_trip_keeps_every_key(tmp_path):
    write_manifest(tmp_path, read_manifest(BUNDLE))
    actual, expected = (json.loads((x / 'manifest.json').read_text()) for x in (tmp_path, BUNDLE))
    assert actual == dict(expected, mmdefect_version=actual['mmdefect_version'])


@pytest.mark.parametrize(('is_neu_det', 'expected'), [(True, (200, 200)), (False, None)])
def test_manifest_without_source_size(tmp_path, is_neu_det, expected):
    manifest = json.loads((BUNDLE / 'manifest.json').read_text())
    del manifest['source_size']
    manifest['records']['trained']['split_hash'] += '' if is_neu_det else '0'
    write_text_file(tmp_path / 'manifest.json', manifest)
    assert read_manifest(tmp_path).source_size == expected


@pytest.mark.parametrize(
    ('old', 'new', 'cause'),
    [
        (
            '"crazing": 0.175',
            '"crazing": 1.75',
            'thresholds.crazing must be less than or equal to 1',
        ),
        ('"crazing": 0.175', '"crazing": NaN', 'thresholds.crazing'),
        ('"crazing": 0.175', '"craze": 0.175', 'one key for each'),
        ('"iou_thr": 0.5', '"iou_thr": 50', 'suppression.iou_thr'),
        ('"max_per_img": 300', '"max_per_img": 0', 'suppression.max_per_img'),
        ('"tile": null', '"tiles": 200', 'framing.tiles'),
        ('"tile": null', '"tile": 3', 'at least 48 pixels'),
        ('"white_level": null', '"white_level": 0', 'white_level'),
        ('"int8"', '"int4"', 'precision'),
        ('"sha256"', '"sha"', 'sha256'),
    ],
)
def test_invalid_manifest_names_the_key(tmp_path, old, new, cause):
    write_text_file(
        tmp_path / 'manifest.json', (BUNDLE / 'manifest.json').read_text().replace(old, new)
    )
    with pytest.raises(InputError, match=cause):
        read_manifest(tmp_path)


def test_dataset_format_1(tmp_path):
    write_dataset(tmp_path, ('pit', 'scratch'), draw_patches(60, 40), [5, 6, 20, 10])
    split = read_split(tmp_path / 'annotations/val.json')
    assert (split.classes, split.split_hash, split.white_level) == (
        ('pit', 'scratch'),
        'ab12',
        None,
    )
    (image,) = split.images
    assert (image.file_name, image.size) == ('val.png', (60, 40))
    assert (image.boxes.tolist(), image.labels.tolist()) == ([[5, 6, 25, 16]], [1])


def test_study_format_1(tmp_path):
    runs = {'0123456789abcdef': dict(seed=0, val={}, test={'coco/bbox_mAP': 0.3}, row='A')}
    (tmp_path / 'study.json').write_text(json.dumps(dict(mmdefect_study_format=1, runs=runs)))
    assert read_finished_runs(tmp_path, tmp_path / 'runs') == runs


PSC_YOLO = dict(
    backbone=dict(
        type='YOLO11Backbone',
        scale='n',
        plugins=[dict(cfg=dict(type='CPCA'), stages=(False, False, False, True))],
    ),
    neck=dict(
        type='YOLO11Neck',
        scale='n',
        out_levels=('P3', 'P4', 'P5'),
        fusion_cfg=dict(type='PST', topk=0),
        downsample_cfg=dict(type='PConv'),
    ),
    bbox_head=dict(
        type='YOLO11Head',
        head_module=dict(
            type='YOLO11HeadModule',
            scale='n',
            num_classes=2,
            in_channels=(256, 512, 1024),
            featmap_strides=(8, 16, 32),
        ),
    ),
    train_cfg=dict(assigner=dict(type='SparseTaskAlignedAssigner', topk=10, alpha=0.5, beta=6.0)),
)
SMALL = dict(deepen_factor=0.33, widen_factor=0.5, act_cfg=dict(type='PackedSiLU'))
WIDTHS = [256, 512, 1024]
SCB_YOLO = dict(
    backbone=dict(
        SMALL,
        type='SCBDarknet',
        block_cfg=dict(type='C3TR'),
        attention_cfg=dict(type='SE', reduction=2),
    ),
    neck=dict(SMALL, type='BiFPN', in_channels=WIDTHS, out_channels=WIDTHS, num_csp_blocks=3),
    bbox_head=dict(
        type='FittedYOLOv5Head',
        head_module=dict(
            type='YOLOv5HeadModule', num_classes=2, in_channels=WIDTHS, widen_factor=0.5
        ),
    ),
)


def derive_weights_from_names(model, images):
    """Real weights are too large to commit. With these, a renamed tensor changes the output."""
    for name, value in model.named_parameters():
        noise = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, value.shape)
        is_gain = value.ndim == 1 and name.endswith('weight')
        amplitude = 2 / value[0].numel() ** 0.5 if value.ndim > 1 else 0.1
        value.data.copy_(torch.as_tensor(is_gain / 2 + amplitude * noise))
    # Without true batch statistics, the activations would vanish before the head.
    batch = torch.tensor(images).permute(0, 3, 1, 2).flip(1) / 255
    torch.optim.swa_utils.update_bn([batch], model)
    return model.state_dict()


@pytest.mark.parametrize(
    ('network', 'expected'),  # the best scores and box, as version 0.1.0 gave them
    [
        (PSC_YOLO, [0.7287, 0.7175, 0.6757, 0.6744, 0, 0, 1, 1]),
        (SCB_YOLO, [0.4261, 0.4199, 0.4162, 0.4032, 0.5708, 0.4453, 0.7573, 0.6419]),
    ],
    ids=['psc', 'scb'],
)
def test_checkpoint_format_1(tmp_path, network, expected):
    import mmdefect.register  # noqa: F401

    model = dict(
        network,
        type='DefectDetector',
        data_preprocessor=dict(type='ChannelsLastPreprocessor'),
        test_cfg=dict(score_thr=0.001, iou_thr=0.5, max_per_img=300, voting=True),
    )
    meta = dict(
        mmdefect_format=1,
        config_name='mine.py',
        cfg_options={},
        configured={},
        model=model,
        dataset_meta=dict(classes=('pit', 'scratch')),
        img_scale=(64, 64),
        tiling={},
        white_level=None,
        split_hash='ab12',
        data_root='data/mine',
    )
    images = np.random.RandomState(0).randint(0, 256, (8, 64, 64, 3)).astype(np.uint8)
    weights = derive_weights_from_names(build_model(Config(dict(model=model))), images)
    torch.save(dict(meta=meta, state_dict=weights), tmp_path / 'best.pth')
    detections = Detector(tmp_path / 'best.pth', score_thr=0, device='cpu')(images[0])
    assert [*detections.scores[:4], *detections.boxes[0] / 64] == pytest.approx(expected, abs=1e-3)


INSPECTION = """
pragma user_version = 1;
create table frames (source, number, signature, top, height, error);
create table defects (label, score, x1, y1, x2, y2, crop);
create table progress (id integer primary key, settings, state, pixels);
insert into defects values ('pit', 0.8, 20.0, 20.0, 40.0, 40.0, '');
"""


@pytest.mark.parametrize(('height', 'end'), [(128, 330), (10, 266)])
def test_inspection_format_1(cli, blobs, tmp_path, height, end):
    """Two recorded frames were since deleted, and their scratch continues into a third."""
    directory, out = tmp_path / 'in', tmp_path / 'out'
    write_frame(directory / '2.png', (SCRATCH, 100, 0, 104, 74), size=(128, height))
    tiles = dict(input_size=[128, 128], tile=None, overlap=0.2, whole_frame=False)
    settings = dict(
        model='blobs', thresholds=[0.25, 0.25], tiles=tiles, white_level=None, input=str(directory)
    )
    box = [100, 150, 104, 230]
    strip = dict(
        pieces=[[*box, 0, 102, 128, 230, 0.9, 0, 1]],
        groups=[[1, dict(label=0, union=box, best=box, top_scores=[0.9], whole=None, note='')]],
        next_group=2,
        rows=256,
        origin=0,
        top=204,
    )
    state = dict(coil=[128, 0, str(directory / '1.png'), True, 0.1], strip=strip)
    buffered, pixels = np.zeros((52, 128), np.uint8), io.BytesIO()
    buffered[:, 100:104] = SCRATCH
    np.save(pixels, buffered)
    out.mkdir()
    with closing(sqlite3.connect(out / 'inspection.sqlite')) as db, db:
        db.executescript(INSPECTION)
        for index in range(2):
            frame = json.dumps(str(directory / f'{index}.png')), 128 * index
            db.execute("insert into frames values (?, null, '334:1', ?, 128, 'null')", frame)
        progress = json.dumps(settings), json.dumps(state), pixels.getvalue()
        db.execute('insert into progress values (1, ?, ?, ?)', progress)
    cli('inspect', directory, *blobs, '--out', out, '--no-camera-checks', status=3)
    rows = csv.reader((out / 'defects.csv').read_text('utf-8-sig').splitlines()[1:])
    detections = [(row[2], *map(float, row[4:8])) for row in rows]
    assert detections == [('pit', 20, 40, 20, 40), ('scratch', 150, end, 100, 104)]
