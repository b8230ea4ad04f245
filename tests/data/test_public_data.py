"""The counts that the public datasets are known to have."""

import json

import pytest

from tests.helpers import read_stored_boxes, read_stored_splits

EXPORTS = {
    'labelimg-voc': (3, 3),
    'labelimg-yolo': (3, 359),
    'roboflow-coco': (8, 21),
    'roboflow-yolo-polygon': (6, 16),
    'roboflow-yolo-rearranged': (8, 8),
    'labelme-bsdata': (5, 7),
    'cvat-xml': (5, 29),
    'cvat-coco': (5, 29),
}


@pytest.mark.parametrize('name', EXPORTS)
def test_real_exports(importer, shared_data, name):
    importer.source = shared_data / 'exports' / name
    boxes = importer('--unlabelled', 'clean')
    assert (len(boxes), sum(map(len, boxes.values()))) == EXPORTS[name]
    assert 'defects' not in importer.audit['classes']  # Roboflow's dummy parent


def test_cvat_xml_and_coco_give_equal_boxes(importer, shared_data):
    importer.source = shared_data / 'exports/cvat-xml'
    from_xml = importer()
    importer.source = shared_data / 'exports/cvat-coco'
    assert importer() == from_xml


def test_neu_det(cli, shared_data, tmp_path):
    out = tmp_path / 'neu-det'
    cli('data', 'download', 'neu-det', '--from', shared_data / 'neu-det', '--out', out)
    assert sum(map(len, read_stored_boxes(out).values())) == 4189
    assert read_stored_splits(out) == {
        f'{stem}.jpg': split
        for split in ('train', 'val', 'test')
        for stem in (shared_data / f'neu-det-split/{split}.txt').read_text().split()
    }
    findings = json.loads((out / 'audit.json').read_text())['findings']
    assert (findings['repeated_box']['count'], findings['wrong_file_name']['count']) == (3, 174)
    assert findings['conflicting_duplicate']['items'] == ['patches_105.jpg repeats patches_101.jpg']


def test_cr7_det(importer, shared_data):
    importer.source = shared_data / 'cr7-det'
    importer.cli('data', 'import', importer.source, '--out', importer.out)
    audit = json.loads((importer.out / 'audit.json').read_text())
    assert (audit['images'], audit['boxes'], len(audit['classes'])) == (4140, 11020, 7)
    assert audit['findings']['conflicting_duplicate']['count'] == 59
    assert 'leak' not in audit['findings']
