"""Datasets that a release wrote must keep opening, so these files are written out in full."""

import json
from pathlib import Path

import pytest

from mmdefect.data.audit.schema import Audit
from mmdefect.data.schema import AnnotationFile
from mmdefect.data.store import read_split
from mmdefect.utils.errors import InputError
from tests.helpers import write_text_file

FORMAT_1 = """{
"info": {"mmdefect_format": 1, "description": "", "split_origin": "kept as given",
         "split_hash": "ab12", "white_level": 4095},
"categories": [{"id": 1, "name": "pit"}, {"id": 2, "name": "\\u5212\\u75d5"}],
"images": [{"id": 1, "file_name": "a.png", "width": 100, "height": 80},
           {"id": 2, "file_name": "clean.png", "width": 100, "height": 80}],
"annotations": [{"id": 1, "image_id": 1, "category_id": 2, "bbox": [10.0, 20.0, 5.5, 40.0],
                 "area": 220.0, "iscrowd": 0}]
}"""


def test_format_1_is_read_completely(tmp_path):
    split = read_split(write_text_file(tmp_path / 'train.json', FORMAT_1))
    assert (split.classes, split.white_level, split.split_hash) == (('pit', '划痕'), 4095, 'ab12')
    defective, defect_free = split.images
    assert (defective.boxes.tolist(), defective.labels.tolist()) == ([[10, 20, 15.5, 60]], [1])
    assert (defect_free.file_name, defect_free.size) == ('clean.png', (100, 80))
    assert not len(defect_free.boxes)


def test_model_may_have_more_classes_than_file(tmp_path):
    split = read_split(write_text_file(tmp_path / 'test.json', FORMAT_1), ('划痕', 'rust', 'pit'))
    assert (split.category_ids, split.images[0].labels.tolist()) == ((2, 3, 1), [0])


@pytest.mark.parametrize(
    ('old', 'new', 'cause'),
    [
        ('"mmdefect_format": 1', '"mmdefect_format": 2', 'Upgrade'),
        ('"id": 2, "name"', '"id": 1, "name"', 'listed twice'),
        ('"category_id": 2', '"category_id": 9', 'not a valid COCO file'),
        ('5.5', '0', 'no area'),
        ('5.5', 'NaN', r'annotations\.0\.bbox\.2'),
        ('"width": 100', '"width": 0', r'images\.0\.width'),
        ('4095', '0', 'white_level'),
        ('"image_id": 1', '"image_id": 7', 'not a valid COCO file'),
    ],
)
def test_invalid_annotation_file_is_rejected(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read_split(write_text_file(tmp_path / 'train.json', FORMAT_1.replace(old, new)))


def test_schemas_round_trip_format_1():
    audit = Path(__file__).with_name('audit_format_1.json').read_text('utf-8')
    for schema, text in ((AnnotationFile, FORMAT_1), (Audit, audit)):
        dumped = schema.model_validate(json.loads(text)).model_dump()
        assert json.loads(json.dumps(dumped)) == json.loads(text)


def test_coco_file_of_another_tool_is_read(tmp_path):
    document = dict(
        info=None,
        licenses=[],
        categories=[dict(id=0, name='pit', supercategory='none')],
        images=[dict(id='a', file_name='caf\udce9.png', width=100.0, height=80)],
        annotations=[dict(image_id='a', category_id=0, bbox=[1, 2, 3, 4], segmentation=[])],
    )
    (image,) = read_split(write_text_file(tmp_path / 'all.json', document)).images
    assert (image.id, image.file_name, image.size) == ('a', 'caf\udce9.png', (100, 80))
    assert image.boxes.tolist() == [[1, 2, 4, 6]]
