import shutil
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest

from mmdefect.data.duplicates import find_near_duplicates
from mmdefect.data.duplicates.features import extract_features
from mmdefect.data.duplicates.groups import find_connected_groups
from mmdefect.data.records import Box, Sample
from mmdefect.data.splitting import assign_splits
from mmdefect.data.synthetic import make_surface
from mmdefect.io.images import write_image
from tests.data.exporters import format_voc
from tests.helpers import read_stored_splits, write_noise_image, write_text_file

PIT = ('pit', 10, 10, 30, 30)


def write_labelled_image(image):
    write_noise_image(image)
    write_text_file(image.with_suffix('.xml'), format_voc([PIT]))


@pytest.mark.parametrize(
    'directories',
    [
        ('train', 'valid', 'test'),
        ('x/Train2017', 'x/val2017', 'x/TEST'),
        ('IMAGES', 'Validation_Images', 'testing'),
    ],
)
def test_split_directories_are_kept(importer, directories):
    for name, directory in zip('abc', directories, strict=True):
        write_labelled_image(importer.source / directory / f'{name}.png')
    importer()
    assert read_stored_splits(importer.out) == {'a.png': 'train', 'b.png': 'val', 'c.png': 'test'}


@pytest.mark.parametrize('layout', ['voc lists', 'yaml lists', 'yaml directories', 'flag'])
def test_split_lists_are_kept(importer, tmp_path, layout):
    for name in 'abc':
        write_labelled_image(importer.source / f'{name}s' / f'{name}.png')
    flags = ('--splits', tmp_path / 'lists') if layout == 'flag' else ()
    if layout == 'yaml directories':
        write_text_file(importer.source / 'data.yaml', 'train: [cs]\nval: ../as\ntest: bs/')
    elif layout == 'yaml lists':
        write_text_file(importer.source / 'data.yaml', 'train: 1.txt\nval: 2.txt\ntest: 3.txt')
        for index, name in zip('123', 'cab', strict=True):
            write_text_file(importer.source / f'{index}.txt', f'D:\\data\\{name}.png\r\n')
    else:
        directory = tmp_path / 'lists' if flags else importer.source / 'ImageSets/Main'
        for split, name in dict(train='c', val='a', test='b', trainval='c\na').items():
            write_text_file(directory / f'{split}.txt', f'{name}\n')
    importer(*flags)
    assert read_stored_splits(importer.out) == {'c.png': 'train', 'a.png': 'val', 'b.png': 'test'}


@pytest.mark.parametrize(('line', 'cause'), [('b', 'no image "b"'), ('a', 'also in train')])
def test_invalid_split_list_reports_line(importer, tmp_path, line, cause):
    write_labelled_image(importer.source / 'a.png')
    write_text_file(tmp_path / 'lists/train.txt', 'a')
    write_text_file(tmp_path / 'lists/val.txt', f'\n{line}')
    message = importer.get_error('--splits', tmp_path / 'lists')
    assert 'val.txt, line 2' in message and cause in message


def test_validation_is_taken_from_train_and_never_from_test(importer):
    for index in range(12):
        write_labelled_image(importer.source / ('train' if index < 9 else 'test') / f'{index}.png')
    importer()
    splits = read_stored_splits(importer.out)
    assert Counter(splits.values()) == dict(train=8, val=1, test=3)
    assert splits['9.png'] == splits['10.png'] == splits['11.png'] == 'test'


def test_leaks_are_reported_and_resplit_removes_them(importer):
    for index in range(10):
        write_labelled_image(importer.source / ('train' if index < 8 else 'val') / f'{index}.png')
    shutil.copy(importer.source / 'train/0.png', importer.source / 'val/9.png')
    write_text_file(importer.source / 'val/9.xml', format_voc([('pit', 50, 50, 60, 60)]))
    importer()
    assert (importer.findings['leak'], importer.findings['conflicting_duplicate']) == (1, 1)
    importer('--split', '2:1:1')
    splits = read_stored_splits(importer.out)
    assert splits['0.png'] == splits['9.png'] and 'leak' not in importer.findings


def test_group_by_and_seed(importer):
    for index in range(40):
        write_labelled_image(importer.source / f'coil{index % 10}_{index}.png')
    assert 'matches no image' in importer.get_error('--group-by', 'batch')
    hashes = []
    for seed in (0, 0, 1):
        importer('--group-by', r'coil(\d+)_\d+', '--seed', seed)
        assignments = {
            (name.split('_')[0], split) for name, split in read_stored_splits(importer.out).items()
        }
        assert Counter(split for _, split in assignments) == dict(train=8, val=1, test=1)
        hashes.append(importer.audit['split_hash'])
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.parametrize('seed', range(10))
def test_splits_balance_rare_classes(seed):
    generator = np.random.default_rng(seed)
    classes = ['common', 'usual', 'rare']

    def generate_sample():
        names = generator.choice(classes, generator.integers(4), p=[0.7, 0.27, 0.03])
        return Sample(Path(), (9, 9), [Box(name, (0, 0, 1, 1), '') for name in names], '')

    groups = [[generate_sample() for _ in range(generator.geometric(0.4))] for _ in range(300)]
    assign_splits(groups, classes, (8, 1, 1), seed)
    samples = [sample for group in groups for sample in group]
    assert all(len({sample.split for sample in group}) == 1 for group in groups)
    for split in ('val', 'test'):
        assert np.mean([s.split == split for s in samples]) == pytest.approx(0.1, abs=0.02)
        for name in classes:
            assignments = [s.split == split for s in samples for box in s.boxes if box.name == name]
            assert np.mean(assignments) == pytest.approx(0.1, abs=0.05)


def rotate_image(image, degrees):
    return cv2.warpAffine(image, cv2.getRotationMatrix2D((100, 100), degrees, 1), (200, 200))


def recompress_image(image):
    return cv2.imdecode(cv2.imencode('.jpg', image, [cv2.IMWRITE_JPEG_QUALITY, 50])[1], 0)


TRANSFORMS = [
    lambda frame: frame[:200, 199::-1],
    lambda frame: frame[199::-1, :200],
    lambda frame: frame[:200, :200].T,
    lambda frame: rotate_image(frame[:200, :200], 37),
    lambda frame: rotate_image(frame[:200, 199::-1], 200),
    lambda frame: cv2.resize(frame[:200, :200], (120, 120), interpolation=cv2.INTER_AREA),
    lambda frame: cv2.resize(frame[:200, :200], (640, 640)),
    lambda frame: cv2.convertScaleAbs(frame[:200, :200], alpha=1.25, beta=10),
    lambda frame: recompress_image(frame[:200, :200]),
    lambda frame: frame[50:250, 70:270],
    lambda frame: frame[30:170, 30:170],
]


def test_only_transformed_copies_are_grouped():
    generator = np.random.default_rng(0)
    # Every frame has the same camera streaks and the same hole.
    streaks, frames = generator.normal(0, 4, 280), []
    for _ in range(60):
        frame = (make_surface(generator, 280) + streaks).clip(0, 255).astype(np.uint8)
        frames.append(cv2.ellipse(frame, (100, 100), (22, 10), 0, 0, 360, 10, -1))
    images = [frame[:200, :200] for frame in frames]
    images += [transform(frame) for transform, frame in zip(TRANSFORMS, frames, strict=False)]
    images += [np.full((50, 50), level, np.uint8) for level in (0, 90)]
    features = [extract_features(np.ascontiguousarray(image)) for image in images]
    pairs = find_near_duplicates(features, [str(index) for index in range(len(images))])
    groups = find_connected_groups(len(images), [pair[:2] for pair in pairs])
    assert [group for group in groups if len(group) > 1] == [
        [i, 60 + i] for i in range(len(TRANSFORMS))
    ]


def test_augmented_copies_stay_in_one_split(importer):
    importer.source.mkdir()
    for index in range(10):
        frame = make_surface(np.random.default_rng(index), 280).clip(0, 255).astype(np.uint8)
        for copy, image in enumerate(
            [frame[:200, :200], TRANSFORMS[0](frame), TRANSFORMS[3](frame)]
        ):
            write_image(importer.source / f'{index}{copy}.jpg', image)
            write_text_file(
                importer.source / f'{index}{copy}.xml', format_voc([PIT], size=(200, 200))
            )
    importer()
    assignments = {(name[0], split) for name, split in read_stored_splits(importer.out).items()}
    assert Counter(split for _, split in assignments) == dict(train=8, val=1, test=1)


def test_fixed_scene_groups_only_copies(importer):
    importer.source.mkdir()
    generator = np.random.default_rng(0)
    scene = make_surface(generator, 200)
    frames = [0.58 * scene + 0.42 * make_surface(generator, 200) for _ in range(30)]
    for index, frame in enumerate([*frames, frames[0][::-1]]):
        write_image(importer.source / f'{index}.png', frame.astype(np.uint8))
        write_text_file(importer.source / f'{index}.xml', format_voc([PIT], size=(200, 200)))
    importer()
    assert importer.findings['fixed_scene'] == 1
    assert importer.audit['related_groups'] == [['0.png', '30.png']]
