"""Label files that have a plausible but wrong reading."""

import math
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from mmdefect.data.formats import voc
from mmdefect.data.formats.masks import read_mask_files
from mmdefect.data.formats.yolo import _is_joined_rows
from mmdefect.io.directories import list_files
from mmdefect.io.images import write_image
from tests.data.exporters import format_voc, format_yolo, write_labelled_images
from tests.helpers import read_stored_splits, write_noise_image, write_text_file

PIT, RUST = ('pit', 10, 10, 30, 30), ('rust', 50, 40, 90, 70)
UNROTATED, ROTATED = ('pit', 20, 37, 80, 43), ('pit', 47, 10, 53, 70)
ROTATION = (
    '<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>'
)
ROTATED_BOX = f'<cx>50</cx><cy>40</cy><w>60</w><h>6</h><angle>{math.pi / 2}</angle>'


@pytest.fixture
def source(importer):
    """The source directory, with the image `a.png`."""
    return write_noise_image(importer.source / 'a.png').parent


@pytest.mark.parametrize(
    'document',
    [
        format_voc([UNROTATED]).replace('</object>', f'{ROTATION}</object>'),
        f'<annotation><object><name>pit</name><robndbox>{ROTATED_BOX}</robndbox></object>'
        '</annotation>',
        dict(
            images=[dict(id=1, file_name='a.png')],
            categories=[dict(id=1, name='pit')],
            annotations=[
                dict(image_id=1, category_id=1, bbox=[20, 37, 60, 6], attributes=dict(rotation=90))
            ],
        ),
    ],
)
def test_rotated_box(importer, source, document):
    write_text_file(source / ('a.xml' if isinstance(document, str) else 'a.json'), document)
    assert importer() == {'a.png': [ROTATED]}


def test_grouped_oriented_rectangles_stay_separate(importer, source):
    common = dict(label='pit', shape_type='oriented_rectangle', group_id=1)
    shapes = [dict(common, points=[[x, 5], [x + 9, 5], [x + 9, 9], [x, 9]]) for x in (1, 50)]
    write_text_file(source / 'a.json', dict(shapes=shapes))
    assert importer() == {'a.png': [('pit', 1, 5, 10, 9), ('pit', 50, 5, 59, 9)]}


def test_image_with_only_a_tag_is_excluded(importer, source):
    write_noise_image(source / 'b.png')
    box = '<box label="pit" xtl="10" ytl="10" xbr="30" ybr="30"/>'
    images = f'<image name="a.png">{box}</image><image name="b.png"><tag label="ok"/></image>'
    write_text_file(source / 'annotations.xml', f'<annotations>{images}</annotations>')
    assert importer('--unlabelled', 'clean') == {'a.png': [PIT]}
    assert importer.findings['tag_only'] == 1
    assert importer('--drop', 'ok') == {'a.png': [PIT], 'b.png': []}


@pytest.mark.parametrize('keypoints', ['0.71 0.71 0.79 0.79', '0.71 0.71 2 0.79 0.79 2'])
def test_keypoints_are_no_polygon(importer, source, keypoints):
    write_text_file(source / 'a.txt', f'0 0.2 0.25 0.2 0.25 {keypoints}')
    write_text_file(source / 'data.yaml', 'names: [pit]\nkpt_shape: [2, 2]')
    assert importer() == {'a.png': [PIT]}


@pytest.mark.parametrize('separator', ['', ' '])
@pytest.mark.parametrize('row_count', [2, 3])
def test_joined_yolo_rows_are_rejected(importer, source, separator, row_count):
    rows = format_yolo([RUST, PIT, ROTATED][:row_count], ['pit', 'rust'])
    write_text_file(source / 'a.txt', rows.replace('\n', separator))
    assert 'line 1' in importer.get_error()
    assert _is_joined_rows(f'0.5 0.5 0.25 0.25{separator}1 0.75 0.7 0.1 0.2'.split())


def test_convex_polygons_are_not_joined_rows():
    rng = np.random.default_rng(0)
    for vertex_count in rng.integers(4, 13, 500):
        angles = np.sort(rng.uniform(0, 2 * np.pi, vertex_count))
        offsets = np.stack([np.cos(angles), np.sin(angles)], 1) * rng.uniform(0.01, 0.3, 2)
        points = offsets + rng.uniform(0.3, 0.7, 2)
        assert not _is_joined_rows([f'{x:.6f}' for x in points.flat])


@pytest.mark.parametrize(
    ('name', 'text', 'cause'),
    [
        ('classes.txt', '# classes\npit\nrust', 'ambiguous'),
        ('classes.txt', 'name\npit\nrust', 'ambiguous'),
        ('classes.txt', '__ignore__\n_background_\npit\nrust', 'ambiguous'),
        ('classes.txt', '1 pit\n2 rust', 'ambiguous'),
        ('classes.txt', '1: rust\n0: pit', None),
        ('data.yaml', 'names:\n  0: pit\n  1: rust\n  1: dent', '1 is repeated'),
        ('data.yaml', 'names: {20270105001: pit}', 'class index'),
        pytest.param('data.yaml', '[' * 600 + ']' * 600, 'not valid YAML', id='nested'),
    ],
)
def test_class_list_never_shifts_names(importer, source, name, text, cause):
    write_text_file(source / 'a.txt', format_yolo([PIT, RUST], ['pit', 'rust']))
    write_text_file(source / name, text)
    assert cause in importer.get_error() if cause else importer() == {'a.png': [PIT, RUST]}


@pytest.mark.parametrize('name', ['b.xml', 'b.json'])
def test_zero_byte_document_is_not_defect_free(importer, source, name):
    write_text_file(source / 'a.xml', format_voc([PIT]))
    write_noise_image(write_text_file(source / name, '').with_suffix('.png'))
    assert importer() == {'a.png': [PIT]} and importer.findings['unknown_file'] == 1


@pytest.mark.parametrize('encoding', ['GBK', 'GB2312', 'Shift_JIS', 'UTF-16'])
def test_declared_xml_encoding(importer, source, encoding):
    box = ('金', *PIT[1:])
    text = f'<?xml version="1.0" encoding="{encoding}"?>{format_voc([box])}'
    write_text_file(source / 'a.xml', text, encoding)
    assert importer() == {'a.png': [box]}


def test_percent_encoded_label_name(importer):
    write_noise_image(importer.source / 'images/Tôle 1.png')
    write_text_file(importer.source / f'labels/{quote("Tôle 1")}.txt', format_yolo([PIT], ['pit']))
    assert importer('--classes', 'pit') == {'Tôle 1.png': [PIT]}


@pytest.mark.parametrize(
    ('file_name', 'line'),
    [
        ('{}_list.txt', '{}.png'), ('{}.txt.txt', '{}'), ('{}.csv', '{}.png,pit'),
        ('{}.txt', 'images/{0}.png labels/{0}.xml'), ('pit_{}.txt', '{}.png -1'),
    ],
)  # fmt: skip
def test_split_lists_are_kept(importer, file_name, line):
    expected = {'a 1': 'train', 'b': 'valid', 'c': 'test', 'd': 'test'}
    for split in set(expected.values()):
        stems = [stem for stem in expected if expected[stem] == split]
        stems = [stem.replace(' ', '%20') if 'labels' in line else stem for stem in stems]
        write_text_file(
            importer.source / file_name.format(split), '\n'.join(map(line.format, stems))
        )
    for stem in expected:
        write_noise_image(
            write_text_file(importer.source / f'{stem}.xml', format_voc([PIT])).with_suffix('.png')
        )
    importer()
    assert list(read_stored_splits(importer.out).items()) == [
        (f'{stem}.png', split.replace('valid', 'val')) for stem, split in expected.items()
    ]


def test_unverifiable_exif_orientation_is_reported(importer, source):
    image = Image.open(source / 'a.png').resize((80, 80))
    image.getexif()[0x0112] = 6
    image.save(source / 'b.jpg', exif=image.getexif())
    write_text_file(source / 'b.txt', '0 0.2 0.2 0.1 0.1')
    importer()
    assert importer.findings['unverified_orientation'] == 1


def test_roboflow_copies_share_a_split(importer):
    write_labelled_images(importer.source, [f'{x // 3}_jpg.rf.{x:032x}' for x in range(30)])
    importer('--split', '2:1:1')
    assert len({(name[0], split) for name, split in read_stored_splits(importer.out).items()}) == 10


@pytest.mark.parametrize('value', [1, 255])
@pytest.mark.parametrize(
    ('image', 'mask', 'label'),
    [
        ('crack/a.jpg', 'crack/a.png', 'crack'),
        ('images/a.jpg', 'masks/a.png', 'defect'),
        ('a.jpg', 'a_label.bmp', 'defect'),
        ('test/crack/a.png', 'ground_truth/crack/a_mask.png', 'crack'),
    ],
)
def test_mask_gives_a_box_per_region(importer, image, mask, label, value):
    pixels = np.zeros((80, 100), np.uint8)
    pixels[10:30, 10:30] = pixels[40:70, 50:90] = value
    write_image(write_noise_image(importer.source / mask), pixels)
    name = write_noise_image(importer.source / image).name
    assert importer('--unlabelled', 'clean') == {name: [(label, *PIT[1:]), (label, *RUST[1:])]}


def test_real_masks_are_recognized(shared_data):
    root = shared_data / 'magnetic-tile/defective'
    masks = read_mask_files(root, list_files(root))
    assert {mask.file for mask in masks} == set(root.rglob('*.png'))
    assert all(box.name == mask.file.parent.name for mask in masks for box in mask.boxes)


@pytest.mark.parametrize('separator', [',', '_'])
def test_run_length_csv(importer, source, separator):
    runs = ' '.join(f'{80 * x + 11} 20' for x in range(10, 30))
    text = f'ImageId{separator}ClassId,EncodedPixels\na.png{separator}3,{runs}\n'
    write_text_file(source / 'train.csv', text)
    assert importer() == {'a.png': [('class_3', *PIT[1:])]}


def test_written_xml_is_valid_for_any_file_name(tmp_path):
    voc.write_annotations(tmp_path / 'a.xml', 'a\x01\udcb8.png', (9, 9), [])
    assert ElementTree.parse(tmp_path / 'a.xml').findtext('filename') == 'a__.png'
