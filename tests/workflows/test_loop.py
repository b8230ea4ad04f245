"""`compare`, `select`, `data review` and `info`, and the exclusion of training images."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import mmdefect
from mmdefect.data.content_hashes import hash_image_file
from mmdefect.data.importer import ImportOptions
from mmdefect.data.provenance import Provenance, write_provenance
from mmdefect.data.synthetic import make_surface
from mmdefect.evaluation.selection import order_candidates
from mmdefect.inference.backends import Prediction
from mmdefect.inference.bundle import read_manifest, write_manifest
from mmdefect.io.images import write_image
from mmdefect.utils import pretrained
from tests.blobs import (
    FAINT_PIT,
    PIT,
    SCRATCH,
    BlobBackend,
    create_blob_model,
    write_frame,
    write_video,
)
from tests.data.exporters import format_voc
from tests.helpers import edit_split, read_stored_boxes, run_python, write_text_file


class PitBlindBackend(BlobBackend):
    def submit(self, image, latency_mode):
        boxes, scores = super().submit(image, latency_mode)()[:2]
        return lambda: Prediction(boxes, scores * np.float32([1, 0]))


@pytest.fixture(autouse=True)
def blob_bundles(tmp_path, monkeypatch):
    """Open each bundle with the blob back end, which misses every pit if its name is `blind`."""

    def open_model(path, *_):
        return read_manifest(path), PitBlindBackend() if path.name == 'blind' else BlobBackend()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr('mmdefect.inference.detector.open_model', open_model)
    monkeypatch.setattr('mmdefect.evaluation.split_run.measure_latency', lambda *_: {})


def write_bundle(name, training_images=('source/train/0.png',), **fields):
    Path(name).mkdir()
    write_manifest(Path(name), replace(create_blob_model()[0], **fields))
    hashes = [hash_image_file(Path(path)) for path in training_images]
    write_provenance(Path(name), Provenance(image_hashes=hashes, has_all_hashes=True), 'blobs')
    return name


def write_sample(path, index, edit=lambda boxes: boxes):
    """An image with a scratch and a pit, whose size depends on `index`."""
    scratch, pit = (10, 10, 16, 50 + index), (60, 60, 80, 80)
    write_frame(Path(path), (SCRATCH, *scratch), (PIT, *pit))
    boxes = edit([('scratch', *scratch), ('pit', *pit)])
    write_text_file(Path(path).with_suffix('.xml'), format_voc(boxes, size=(128, 128)))


def import_samples(splits=('train',) * 4 + ('val',) * 4 + ('test',) * 8):
    for index, split in enumerate(splits):
        write_sample(f'source/{split}/{index}.png', index)
    return mmdefect.import_dataset('source', 'data').directory


def read_json(path):
    return json.loads(Path(path).read_text())


def test_training_images_are_excluded_and_counted(cli):
    import_samples()
    seen = ['source/val/4.png', 'source/test/8.png', 'source/test/9.png']
    write_bundle('old', seen[:2]), write_bundle('new', seen[2:])
    assert 'trained on 1 of the 8 images' in cli('test', 'old', '--data', 'data')
    metrics = read_json('old-test/metrics.json')
    assert metrics['excluded_images'] == 1 and '8.png' not in metrics['images']
    assert mmdefect.score('old-test/predictions.json', 'data')['coco/bbox_mAP_50'] == pytest.approx(
        1
    )
    result = mmdefect.calibrate('old', 'data')
    assert (result.image_count, result.excluded_count, result.fits['pit'].defects) == (3, 1, 3)
    result = mmdefect.compare('old', 'new', 'data')
    assert (result.image_count, result.excluded_count) == (6, 2)
    write_bundle('all', Path('source').rglob('*.png'))
    assert 'no other has a box' in cli('calibrate', 'all', '--data', 'data', status=2)


def test_bundle_without_hashes_uses_its_dataset_or_warns(cli):
    split_hash = read_json(import_samples() / 'audit.json')['split_hash']
    write_bundle('old', records=dict(trained=dict(data_root='data', split_hash=split_hash)))
    Path('old/provenance.json').unlink()
    shutil.copy('source/train/1.png', 'source/test/8.png')
    mmdefect.import_dataset('source', 'other')
    assert 'trained on 1 of the 8' in cli('test', 'old', '--data', 'other')
    shutil.rmtree('data')
    assert 'does not record' in cli('test', 'old', '--data', 'other')


def test_provenance_of_another_network_is_rejected(cli):
    write_provenance(Path(write_bundle('old', ())), Provenance(), 'another')
    assert 'provenance.json is damaged' in cli('info', 'old', status=2)


def test_source_without_a_test_split_is_scored_on_validation(cli):
    import_samples(('train', 'train', 'val'))
    assert 'no test images' in cli('test', write_bundle('old'), '--data', 'data')
    assert read_json('old-val/metrics.json')['coco/bbox_mAP_50'] == pytest.approx(1)
    assert mmdefect.score('old-val/predictions.json', 'data').split == 'val'
    assert 'no boxes' in cli('test', 'old', '--data', 'data', '--split', 'test', status=2)


def test_score_reads_numeric_stems_or_refuses(cli):
    data = import_samples(('test',) * 12 + ('train', 'val'))
    category_ids = {
        x['name']: x['id'] for x in read_json(data / 'annotations/test.json')['categories']
    }
    perfect = [
        dict(
            image_id=int(name[:-4]),
            category_id=category_ids[label],
            bbox=[x1, y1, x2 - x1, y2 - y1],
            score=1,
        )
        for name, boxes in list(read_stored_boxes(data).items())[2:]
        for label, x1, y1, x2, y2 in boxes
    ]
    write_text_file(Path('perfect.json'), perfect)
    assert mmdefect.score('perfect.json', data)['coco/bbox_mAP'] == pytest.approx(1)

    def shift_ids(coco, offset):
        for key, entries in (('id', coco['images']), ('image_id', coco['annotations'])):
            for entry in entries:
                entry[key] = entry[key] + offset if offset > 12 else (entry[key] + offset) % 12

    edit_split(data, 'test', lambda coco: shift_ids(coco, 1))
    assert 'could be' in cli('score', 'perfect.json', '--data', data, status=2)
    edit_split(data, 'test', lambda coco: shift_ids(coco, 100))
    assert mmdefect.score('perfect.json', data)['coco/bbox_mAP'] == pytest.approx(1)


def test_score_survives_an_import_that_shifts_image_and_class_ids():
    for index, name in enumerate(['train/a', 'val/b', 'test/c', 'test/d']):
        write_sample(f'source/{name}.png', 20 * index)
    tested = mmdefect.test(
        write_bundle('old', ()), data=mmdefect.import_dataset('source', 'data').directory
    )
    write_sample('source/test/added.png', 7, lambda boxes: [('dent', 1, 1, 9, 9)])
    mmdefect.import_dataset('source', 'elsewhere/data')
    actual = mmdefect.score('old-test/predictions.json', 'elsewhere/data')
    assert actual['coco/bbox_mAP'] == tested['coco/bbox_mAP'] == pytest.approx(1)


def test_compare_gates_each_new_model(cli):
    import_samples()
    for name in ('old', 'same', 'blind'):
        write_bundle(name)
    write_bundle('strict', thresholds=dict(scratch=0.25, pit=0.95))
    write_bundle('renamed', classes=('scratch', 'dent'), thresholds=dict(scratch=0.25, dent=0.25))
    cli('compare', 'old', 'same', 'blind', 'strict', 'renamed', '--data', 'data', status=4)
    same, blind, strict, renamed = read_json('work_dirs/compare/comparison.json')['new']
    assert blind['AP_50']['scratch'] == dict(old=1, new=1, low=0, high=0, difference=0)
    assert same['passed'] and same['mAP_50']['low'] == same['mAP_50']['high'] == 0
    assert blind['AP_50']['pit'] == pytest.approx(
        dict(old=1, new=0, low=-1, high=-1, difference=-1)
    )
    assert (blind['newly_missed'], blind['newly_found'], blind['mAP_50']['new']) == (8, 0, 0.5)
    assert strict['failures'] == ['recall at the thresholds drops by 0.500']
    assert renamed['failures'][0] == 'it lacks the class pit'
    assert renamed['false_alarms'] == dict(old=0, new=8)
    assert '8 newly found' in cli('compare', 'blind', 'old', '--data', 'data')
    cli('compare', 'old', 'blind', '--data', 'data', '--max-drop', 1)


def test_new_class_does_not_hide_a_drop():
    import_samples()
    write_bundle('old', classes=('scratch', 'dent'), thresholds=dict(scratch=0.25, dent=0.25))
    (comparison,) = mmdefect.compare('old', write_bundle('new'), 'data').comparisons
    assert (
        comparison.by_class['pit'].difference == pytest.approx(1)
        and comparison.mean.difference == 0
    )


def test_review_ranks_each_kind_and_round_trips(cli):
    edits = {
        1: lambda boxes: boxes[:1],
        2: lambda boxes: [*boxes, ('pit', 90, 10, 110, 30)],
        3: lambda boxes: [boxes[0], ('scratch', *boxes[1][1:])],
    }
    for index in range(12):
        write_sample(f'source/train/{index}.png', index, edits.get(index, list))
    mmdefect.import_dataset('source', 'data')
    issues = mmdefect.review('data', write_bundle('model')).issues
    assert sorted((x.file_name, x.description, x.box) for x in issues) == [
        ('1.png', 'pit may be missing', (60, 60, 80, 80)),
        ('2.png', 'pit may be spurious', (90, 10, 110, 30)),
        ('3.png', 'scratch may be pit', (60, 60, 80, 80)),
    ]
    assert (
        len(
            list(csv.DictReader(Path('data-review/review.csv').read_text('utf-8-sig').splitlines()))
        )
        == 3
    )

    write_sample('data-review/labelimg/3.png', 3)
    mmdefect.import_dataset('data-review/labelimg', 'v2', ImportOptions(base='data'))
    assert '2 of 12 images' in cli(
        'data', 'review', 'v2', '--model', 'model', '--out', 'data-review'
    )
    assert Path('data-review/earlier-run-1/labelimg/3.xml').is_file()
    assert 'overlaps' in cli('data', 'review', 'v2', '--model', 'model', '--out', 'v2/x', status=2)


def test_pages_show_their_figures(browser):
    import_samples()
    write_bundle('old'), write_bundle('blind')
    browser.open(mmdefect.compare('old', 'blind', 'data').directory.absolute() / 'report.html')
    assert 'FAIL: blind' in browser.get_text('h1') and len(browser.get_texts('figure')) == 8
    browser.check_layout()
    edit_split(Path('data'), 'val', lambda coco: coco['annotations'].pop())
    browser.open(mmdefect.review('data', 'old').directory / 'review.html')
    assert browser.get_text('figcaption').startswith('1. pit may be missing')


def make_pool_image(seed, pit_count):
    image = (make_surface(np.random.default_rng(seed), 128) / 2).clip(0, 160).astype(np.uint8)
    for index in range(pit_count):
        image[10:16, 10 + 20 * index : 16 + 20 * index] = FAINT_PIT
    return image


def test_select_skips_duplicates_and_labelled_images(cli):
    Path('pool').mkdir()
    images = dict(a=make_pool_image(0, 4), b=make_pool_image(1, 2), empty=make_pool_image(2, 0))
    images |= dict(copy=images['a'], flipped=images['a'][::-1], trained=make_pool_image(3, 5))
    for name, image in images.items():
        write_image(Path(f'pool/{name}.png'), image)
    write_video(Path('pool/clip.mkv'), [make_pool_image(4, 1), make_pool_image(5, 3)])
    Path('pool/broken.png').write_text('no image')
    write_bundle('model', ['pool/trained.png'], thresholds=dict(scratch=0.25, pit=0.1))
    result = mmdefect.select('pool', 'model', 3, 'out', camera_checks=False)
    assert Path(result.sources[0]).stem in ('a', 'copy', 'flipped') and len(result.errors) == 1
    assert [Path(x).name for x in result.sources[1:]] == ['clip.mkv, frame 1', 'b.png']
    assert Path('out/b.xml').read_text().count('<object>') == 2

    mmdefect.import_dataset('out', 'data', ImportOptions(accept_predictions=True))
    command = 'select', 'pool/b.png', 'pool/clip.mkv', '--model', 'model', '--no-camera-checks'
    assert 'new or empty' in cli(*command, '--count', 3, '--out', 'out', status=2)
    assert 'Only 1 of' in cli(*command, '--count', 3, '--out', 'next', '--data', 'data')


def test_selection_spreads_over_classes():
    uncertainty = np.array([[4.0, 0], [3.9, 0], [3.8, 0], [0, 1]])
    assert order_candidates(uncertainty, np.arange(4), [], 3) == [0, 3, 1]
    assert order_candidates(uncertainty, np.arange(1, 4), [0], 1) == [3]


def test_loop_commands_run_without_torch():
    program = """
import sys
sys.modules.update(dict.fromkeys(['torch', 'mmcv', 'mmengine', 'mmdet', 'mmyolo']))
import mmdefect
mmdefect.compare, mmdefect.review, mmdefect.select
print(mmdefect.info('steel_neu'))
"""
    result = run_python('-c', program)
    assert str(pretrained.BUNDLE) in result.stdout, result.stderr
