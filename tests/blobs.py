"""A fake back end with a known output: one box per connected component of given grey levels."""

import json

import cv2
import numpy as np

from mmdefect import Detector
from mmdefect.inference.backends import Prediction
from mmdefect.inference.bundle import Manifest
from mmdefect.io.images import write_image
from mmdefect.ops.image_statistics import ImageStatistics
from mmdefect.ops.nms import Suppression
from mmdefect.ops.tiling import TilingConfig

CLASSES = ('scratch', 'pit')
# Label, score and grey level range. All ranges are above the letterbox padding value.
BLOB_TYPES = ((0, 0.9, 245, 255), (1, 0.8, 195, 205), (1, 0.2, 165, 175))
SCRATCH, PIT, FAINT_PIT = 250, 200, 170
BLACK_IMAGES = ImageStatistics((0, 255), (0, 0), (0, 0), (0, 0))  # what `paint` returns


class BlobBackend:
    description = 'blobs'
    queue_depth = 6

    def submit(self, image, latency_mode):
        boxes, scores = [[0, 0, 1, 1]], [[0, 0]]
        for label, score, low, high in BLOB_TYPES:
            mask = cv2.inRange(np.ascontiguousarray(image[..., 0]), low, high)
            for x, y, width, height, area in cv2.connectedComponentsWithStats(mask)[2][1:]:
                if area >= 4:
                    boxes.append([x, y, x + width, y + height])
                    scores.append(np.eye(2)[label] * score)
        return lambda: Prediction(np.array(boxes, np.float32), np.array(scores, np.float32))


def create_blob_model(classes=CLASSES, source_size=None, image_statistics=BLACK_IMAGES):
    thresholds = dict.fromkeys(classes, 0.25)
    suppression = Suppression(iou_thr=0.9)
    manifest = Manifest(
        classes,
        TilingConfig((128, 128)),
        None,
        suppression,
        thresholds,
        sha256='blobs',
        source_size=source_size,
        image_statistics=image_statistics,
    )
    return manifest, BlobBackend()


def create_blob_detector(source_size=None, **options):
    return Detector(create_blob_model(source_size=source_size), **options)


def draw_patches(width, height, *patches):
    """Each patch is a grey level and an xyxy box."""
    image = np.zeros((height, width), np.uint8)
    for level, left, top, right, bottom in patches:
        image[top:bottom, left:right] = level
    return image


def write_frame(path, *patches, size=(128, 128)):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_image(path, draw_patches(*size, *patches))
    return path


def write_video(path, frames):
    height, width = frames[0].shape
    codec = cv2.VideoWriter.fourcc(*'FFV1')  # lossless
    video = cv2.VideoWriter(str(path), codec, 10, (width, height), isColor=False)
    for frame in frames:
        video.write(frame)
    video.release()
    return path


def read_lines(directory):
    return [json.loads(line) for line in (directory / 'detections.jsonl').read_text().splitlines()]


def write_dataset(root, classes, image, xywh):
    """Write a dataset in format 1 with one image per split, whose box has the last class."""
    height, width = image.shape
    for directory in ('images', 'annotations'):
        (root / directory).mkdir(parents=True)
    for split in ('train', 'val', 'test'):
        write_image(root / f'images/{split}.png', image)
        box = dict(id=1, image_id=1, category_id=len(classes), bbox=xywh, iscrowd=0)
        coco = dict(
            info=dict(mmdefect_format=1, split_origin='kept', split_hash='ab12', white_level=None),
            categories=[dict(id=index, name=name) for index, name in enumerate(classes, 1)],
            images=[dict(id=1, file_name=f'{split}.png', width=width, height=height)],
            annotations=[dict(box, area=xywh[2] * xywh[3])],
        )
        (root / f'annotations/{split}.json').write_text(json.dumps(coco))
    return root
