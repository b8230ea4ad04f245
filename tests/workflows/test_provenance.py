"""A model records its training images, and those of the model that it started from."""

import json
import shutil
from datetime import datetime

import torch

from mmdefect import calibrate
from mmdefect.data.content_hashes import hash_image_file
from mmdefect.data.provenance import Provenance
from mmdefect.engine.checkpoint import read_checkpoint
from mmdefect.utils.pretrained import BUNDLE
from tests.helpers import edit_split, read_stored_splits


def hash_training_images(root):
    splits = read_stored_splits(root)
    return {hash_image_file(root / 'images' / x) for x in splits if splits[x] == 'train'}


def test_fine_tuning_in_place_inherits_image_hashes(train, trained, dataset, tmp_path):
    expected = hash_training_images(dataset)
    first = Provenance.from_checkpoint(read_checkpoint(trained / 'best.pth')['meta'])
    assert set(first.image_hashes) == expected and first.has_all_hashes
    assert datetime.fromisoformat(first.started).tzinfo and first.initial_weights is None

    other, run = shutil.copytree(dataset, tmp_path / 'other'), tmp_path / 'run'
    shutil.copy(other / 'annotations/test.json', other / 'annotations/train.json')
    edit_split(other, 'train', lambda coco: [x.pop('content_hash') for x in coco['images']])
    added = {hash_image_file(other / 'images' / x) for x, split in
             read_stored_splits(dataset).items() if split == 'test'}  # fmt: skip
    shutil.copytree(trained, run)
    train('--data', other, '--load-from', run / 'best.pth', '--epochs', 1)
    second = Provenance.from_checkpoint(read_checkpoint(run / 'last.pth')['meta'])
    assert set(second.image_hashes) == expected | added and second.image_count == len(added)
    assert second.initial_weights == str(run / 'best.pth')


def test_old_checkpoint_recovers_hashes_from_its_unchanged_dataset(trained, dataset):
    meta = torch.load(trained / 'best.pth')['meta']
    del meta['provenance']
    assert set(Provenance.from_checkpoint(meta).image_hashes) == hash_training_images(dataset)
    unknown = Provenance.from_checkpoint(dict(meta, split_hash='another'))
    assert not unknown.has_all_hashes and not unknown.image_hashes


def test_test_loop_excludes_training_images(cli, trained, dataset, tmp_path):
    other = shutil.copytree(dataset, tmp_path / 'other')
    seen = json.loads((other / 'annotations/train.json').read_text())['images'][0]
    edit_split(other, 'test', lambda coco: coco['images'].insert(1, dict(seen, id=999)))
    flags = '--data', other, '--work-dir', tmp_path / 'out', '--device', 'cpu'
    assert 'excluding 1 seen in training' in cli(
        'test', 'psc_yolo_neu', trained / 'best.pth', *flags
    )
    predictions = json.loads((tmp_path / 'out/predictions.json').read_text())
    assert predictions and seen['file_name'] not in {x['file_name'] for x in predictions}
    output = cli('info', trained / 'best.pth')
    assert 'epochs 5' in output and str(dataset) in output and '23 images' in output


def test_pretrained_bundle_is_not_calibrated_on_its_training_images(cli, shared_data, tmp_path):
    """The bundle has no `provenance.json`, like the one of version 0.1.0."""
    source, data = tmp_path / 'source', tmp_path / 'data'
    source.mkdir()
    for name in (f'scratches_{index}' for index in range(1, 41)):
        for path in (shared_data / 'neu-det').rglob(f'{name}.*'):
            path.copy_into(source)
    cli('data', 'import', source, '--out', data, '--split', '1:3')
    bundle = shutil.copytree(BUNDLE, tmp_path / 'bundle', ignore=lambda *_: ['provenance.json'])
    trained_names = set((shared_data / 'neu-det-split/train.txt').read_text().split())
    names = [name for name, split in read_stored_splits(data).items() if split == 'val']
    expected = sum(bool({name, name.removesuffix('.jpg')} & trained_names) for name in names)
    assert calibrate(bundle, data).excluded_count == expected > 0
