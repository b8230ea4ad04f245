"""Later imports keep the splits of earlier ones, and take only reviewed labels."""

import shutil

import numpy as np
import pytest

from mmdefect.data.store import get_annotation_path, read_split
from mmdefect.data.versions import DatasetVersion
from mmdefect.io.images import read_image, write_image
from tests.blobs import PIT as PIT_LEVEL
from tests.blobs import write_frame
from tests.data.exporters import format_voc, write_labelled_images
from tests.helpers import edit_split, read_stored_boxes, read_stored_splits, write_text_file

PIT, DENT = ('pit', 10, 10, 30, 30), ('dent', 5, 5, 15, 15)


def read_ids(root):
    return {x.file_name: (split, x.id) for split, x in DatasetVersion.read(root).images.values()}


@pytest.fixture
def base(importer, tmp_path):
    """A dataset of 20 images. `importer` then imports `new` to `v2/dataset`."""
    write_labelled_images(importer.source, [f'coil{x}_a' for x in range(20)])
    importer()
    root, importer.source, importer.out = importer.out, tmp_path / 'new', tmp_path / 'v2/dataset'
    return root


@pytest.mark.parametrize('output', ['dataset', 'dataset-2'])
@pytest.mark.parametrize('has_hashes', [True, False])
def test_added_images_change_no_split_or_id(importer, tmp_path, output, has_hashes):
    write_labelled_images(importer.source, [f'a{x}' for x in range(30)])
    importer()
    before = read_ids(importer.out)
    for split in () if has_hashes else ('train', 'val', 'test'):
        edit_split(importer.out, split, lambda x: [y.pop('content_hash') for y in x['images']])
    write_labelled_images(importer.source, ['a00', 'a15a', *'ABCDEFGH'])
    importer.out = tmp_path / output
    importer()
    assert before.items() < read_ids(importer.out).items()
    assert importer.audit['splits']['test']['images'] == 4
    importer('--seed', 1)
    assert not before.items() < read_ids(importer.out).items()


def test_renamed_images_keep_their_splits(importer):
    write_labelled_images(importer.source, range(20))
    importer()
    before = read_stored_splits(importer.out)
    for path in list(importer.source.iterdir()):
        path.rename(path.with_stem(f'x{99 - int(path.stem)}'))
    importer()
    actual = read_stored_splits(importer.out)
    assert {name: actual[f'x{99 - int(name[:-4])}.png'] for name in before} == before


def test_base_keeps_splits_and_gives_a_new_class_to_every_split(importer, base):
    write_labelled_images(importer.source, ['coil0_a', 'b', 'c'], [DENT])
    boxes = importer('--base', base)
    actual = read_ids(importer.out)
    assert read_ids(base).items() < actual.items() and importer.audit['classes'] == ['pit', 'dent']
    assert (boxes['coil0_a.png'], boxes['_coil0_a.png']) == ([PIT], [DENT])
    assert {actual[x][0] for x in boxes if boxes[x] == [DENT]} == {'train', 'val', 'test'}


@pytest.mark.parametrize('layout', ['base', 'in place', 'beside'])
def test_corrected_labels_replace_old_ones(importer, base, layout):
    before = read_ids(base)
    name = next(name for name in before if before[name][0] == 'test')
    write_text_file(importer.source / 'labelimg/copy.xml', format_voc([DENT], size=(40, 40)))
    write_image(importer.source / 'labelimg/copy.bmp', read_image(base / 'images' / name))
    expected = read_stored_boxes(base) | {name: [DENT]}
    if layout == 'beside':
        shutil.copytree(base, importer.source / 'dataset')
    importer.out = base if layout == 'in place' else importer.out
    assert importer(*() if layout == 'beside' else ('--base', base)) == expected
    assert read_ids(importer.out) == before and importer.findings['replaced_labels'] == 1


def test_copy_without_a_label_file_corrects_nothing(importer, base):
    shutil.copytree(base / 'images', importer.source)
    assert importer('--base', base, '--unlabelled', 'clean') == read_stored_boxes(base)
    assert importer.audit['split_hash'] == read_split(get_annotation_path(base, 'val')).split_hash


def test_new_images_join_their_group_in_the_base(importer, tmp_path):
    for index in range(10):
        write_labelled_images(importer.source / f'coil{index}', [f'a{index}'])
        write_labelled_images(tmp_path / f'new/coil{index}', [f'b{9 - index}'])
    importer('--group-by', r'coil\d')
    base, importer.source, importer.out = importer.out, tmp_path / 'new', tmp_path / 'v2'
    importer('--base', base)
    splits = read_stored_splits(importer.out)
    assert all(splits[f'a{index}.png'] == splits[f'b{9 - index}.png'] for index in range(10))


def test_repeated_import_onto_a_base_moves_no_image(importer, base):
    write_labelled_images(importer.source, [f'b{x}' for x in range(20)])
    importer('--base', base)
    before = read_ids(importer.out)
    write_labelled_images(importer.source, 'acd')
    importer('--base', base)
    assert before.items() < read_ids(importer.out).items()


def test_base_keeps_the_split_of_the_new_source(importer, base):
    write_labelled_images(importer.source / 'test', 'abcd')
    importer('--base', base)
    assert {read_stored_splits(importer.out)[f'{x}.png'] for x in 'abcd'} == {'test'}


def test_invalid_base_is_rejected(importer, base, cli):
    write_labelled_images(importer.source, 'a')
    assert '--base must be a dataset' in importer.get_error('--base', importer.source)
    flags = '--base', base, '--out', base / 'images/v2'
    assert 'overlaps' in cli('data', 'import', importer.source, *flags, status=2)
    (importer.source / 'a.xml').unlink()
    write_text_file(importer.source / 'a.txt', '0 0.5 0.5 0.2 0.2')
    assert 'no class list' in importer.get_error('--base', base)
    assert importer('--base', base, '--classes', 'dent')['a.png'] == [('dent', 16, 16, 24, 24)]


def test_only_reviewed_predictions_are_labels(importer, cli, blobs, tmp_path):
    for index, name in enumerate(['edited', 'saved', 'verified', 'untouched']):
        write_frame(tmp_path / f'frames/{name}.png', (PIT_LEVEL, 10, 10, 30, 30 + index))
    write_image(tmp_path / 'frames/missed.png', np.zeros((128, 128), np.uint8))
    flags = '--out', tmp_path / 'predicted', '--labelimg', '--no-camera-checks'
    cli('predict', tmp_path / 'frames', *blobs, *flags)
    directory = importer.source = tmp_path / 'predicted/labelimg'
    assert '--accept-predictions' in importer.get_error('--unlabelled', 'clean')

    write_text_file(directory / 'saved.xml', format_voc([], size=(128, 128)))
    for name, old, new in (
        ('edited', '<xmin>10', '<xmin>12'),
        ('verified', '<annotation>', '<annotation verified="yes">'),
    ):
        path = directory / f'{name}.xml'
        path.write_text(path.read_text().replace(old, new))
    assert importer('--unlabelled', 'clean').keys() == {'edited.png', 'saved.png', 'verified.png'}
    assert importer.findings['unreviewed'] == 2
    assert len(importer('--accept-predictions')) == 5
