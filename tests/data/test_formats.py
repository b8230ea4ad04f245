import random

import pytest

from tests.data.exporters import EXPORTERS, HEIGHT, WIDTH, format_voc
from tests.helpers import write_noise_image, write_text_file

CLASSES = ['oil spot', '划痕', 'no', 'R&D <2>', 'Вмятина']
STEMS = ['a', 'A.v2', '钢板 7', 'ñ (1)', '100%', '0012']
SUFFIXES = ['.jpg', '.PNG', '.bmp', '.tiff', '.JPEG']


def generate_annotations(generator):
    def generate_box():
        x1, x2 = sorted(generator.sample(range(2 * WIDTH + 1), 2))
        y1, y2 = sorted(generator.sample(range(2 * HEIGHT + 1), 2))
        return generator.choice(CLASSES), x1 / 2, y1 / 2, x2 / 2, y2 / 2

    counts = generator.sample(range(len(STEMS)), len(STEMS))  # one image is defect-free
    return {
        stem + generator.choice(SUFFIXES): sorted(generate_box() for _ in range(count))
        for stem, count in zip(STEMS, counts, strict=True)
    }


@pytest.mark.parametrize('export', EXPORTERS)
@pytest.mark.parametrize('encoding', ['utf-8', 'utf-8-sig', 'utf-16'])
def test_boxes_round_trip(importer, export, encoding):
    generator = random.Random(f'{export.__name__} {encoding}')
    annotations = generate_annotations(generator)
    export(importer.source, annotations, generator.sample(CLASSES, len(CLASSES)))
    for path in list(importer.source.rglob('*.*')):
        if encoding != 'utf-8' and path.suffix not in SUFFIXES:  # as Notepad saves it
            write_text_file(path, path.read_text('utf-8').replace('\n', '\r\n'), encoding)
        path.with_name(f'._{path.name}').write_bytes(b'\0\5\26\7')
    (importer.source / 'Thumbs.db').write_bytes(b'\xd0\xcf')
    before = {path: path.stat().st_mtime_ns for path in importer.source.rglob('*')}
    assert importer() == annotations
    assert {path: path.stat().st_mtime_ns for path in importer.source.rglob('*')} == before
    assert not importer.findings.keys() & {'unknown_file', 'missing_image', 'unlabelled'}


@pytest.mark.parametrize(
    'row',
    [
        '0\t0.5\t0.5\t0.2\t0.25',
        '\n  0  0.5 0.5 0.2 0.25  \n\n',
        '0 0,5 0,5 0,2 0,25',
        '0,0.5,0.5,0.2,0.25',
        '0, 0.5, 0.5, 0.2, 0.25',
        '0;0,5;0,5;0,2;0,25',
        '0.0 5e-1 .5 0.2 0.25 0.93',
        '0 0.5 0.375 0.6 0.5 0.5 0.625 0.4 0.5',
    ],
)
def test_yolo_row_variants_parse(importer, row):
    write_noise_image(importer.source / 'a.png')
    write_text_file(importer.source / 'a.txt', row)
    assert importer() == {'a.png': [('class_0', 40, 30, 60, 50)]}
    assert importer.findings['unnamed_classes'] == 1


@pytest.mark.parametrize(
    ('row', 'cause'),
    [
        ('2 0.5 0.5 0.2 0.2', '--classes'),
        ('-1 0.5 0.5 0.2 0.2', 'expected a class index'),
        ('0 0.5 0.5 0.2', 'expected a class index'),
        ('0 0.5 nan 0.2 0.2', 'expected a class index'),
        ('0 50 40 20 20', 'from 0 to 1'),
        ('0 0.5 0.5 -0.2 0.2', 'negative'),
    ],
)
def test_invalid_yolo_row_reports_line(importer, row, cause):
    write_noise_image(importer.source / 'a.png')
    write_text_file(importer.source / 'classes.txt', 'pit\nrust\n')
    write_text_file(importer.source / 'a.txt', f'0 0.5 0.5 0.1 0.1\n{row}')
    message = importer.get_error()
    assert 'a.txt, line 2' in message and cause in message


@pytest.mark.parametrize(
    ('name', 'text', 'cause'),
    [
        ('a.xml', '<annotation>\n<object>', 'line 2'),
        ('a.xml', format_voc([('pit', 1, 2, '', 4)]), 'object 1: a coordinate'),
        ('a.xml', format_voc([(' ', 1, 2, 3, 4)]), 'no class name'),
        ('a.json', '{"shapes":\n[', 'line 2'),
        ('a.json', dict(shapes=[dict(label='pit')]), 'points'),
        ('all.json', dict(images=[], categories=[], annotations=[dict(image_id=4)]), 'image_id 4'),
        ('all.json', '', 'empty or in another format'),
        ('all.xml', '<annotations><track/></annotations>', 'CVAT for images'),
    ],
)
def test_malformed_document_reports_file(importer, name, text, cause):
    write_noise_image(importer.source / 'a.png')
    write_text_file(importer.source / name, text)
    message = importer.get_error()
    assert name in message and cause in message


def test_legacy_encoding_is_rejected(importer):
    write_noise_image(importer.source / 'a.png')
    write_text_file(importer.source / 'a.txt', '1 0.5 0.5 0.2 0.25')
    write_text_file(importer.source / 'classes.txt', 'pit\n划痕', 'gbk')
    assert 'classes.txt, line 2: not Unicode' in importer.get_error()
    assert importer('--classes', 'pit,划痕') == {'a.png': [('划痕', 40, 30, 60, 50)]}


def test_cvat_shapes(importer):
    write_noise_image(importer.source / 'a.png')
    shapes = (
        '<box label="a" xtl="30" ytl="35" xbr="70" ybr="45" rotation="90"/>'
        '<ellipse label="b" cx="50" cy="40" rx="20" ry="5" rotation="90"/>'
        '<mask label="c" rle="0, 12" left="5" top="6" width="3" height="4"/>'
        '<polyline label="d" points="10,20;60,20"/>'
    )
    write_text_file(
        importer.source / 'x.xml',
        f'<annotations><image name="a.png">{shapes}</image></annotations>',
    )
    expected = [
        ('a', 45, 20, 55, 60),
        ('b', 45, 20, 55, 60),
        ('c', 5, 6, 8, 10),
        ('d', 10, 19.5, 60, 20.5),
    ]
    assert importer() == {'a.png': expected}


def test_labelme_shapes(importer):
    write_noise_image(importer.source / 'a.png')
    shapes = [
        dict(label='\u200ba\0', shape_type='circle', points=[[50, 40], [53, 44]]),
        dict(label='b', shape_type='polygon', group_id=0, points=[[1, 1], [9, 1], [5, 5]]),
        dict(label='b', shape_type='polygon', group_id=0, points=[[20, 1], [29, 1], [25, 7]]),
        dict(label='c', shape_type='point', points=[[5, 5]]),
    ]
    write_text_file(importer.source / 'a.json', dict(shapes=shapes))
    assert importer() == {'a.png': [('a', 45, 35, 55, 45), ('b', 1, 1, 29, 7)]}
    assert importer.findings['empty_box'] == 1


def test_coco_mask_without_bbox(importer):
    write_noise_image(importer.source / 'a.png')
    column = dict(size=[HEIGHT, WIDTH], counts=[3 * HEIGHT + 5, 10, HEIGHT * (WIDTH - 3) - 15])
    document = dict(
        images=[dict(id='x', file_name='a.png')],
        categories=[dict(id=1, name='pit')],
        annotations=[dict(image_id='x', category_id=1, segmentation=column, iscrowd=1)],
    )
    write_text_file(importer.source / 'all.json', document)
    assert importer() == {'a.png': [('pit', 3, 5, 4, 15)]}
