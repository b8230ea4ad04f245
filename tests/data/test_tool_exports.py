"""The exports of Label Studio and VoTT, split tables, and sources of an unusual size."""

import json
import sys

import pytest
from PIL import Image

from mmdefect.data.formats.documents import LARGE_FILE_BYTES
from mmdefect.data.pairing import ImageIndex
from tests.data.exporters import format_voc, format_yolo, write_labelled_images
from tests.helpers import read_stored_splits, write_noise_image, write_text_file

PIT = ('pit', 10, 10, 30, 30)
SIZE = dict(original_width=100, original_height=80)
RECTANGLE = dict(x=10, y=12.5, width=20, height=25, rotation=0, rectanglelabels=['pit'])


def make_task(url, *values, **annotation):
    results = [dict(SIZE, id=str(index), value=value) for index, value in enumerate(values)]
    return dict(data=dict(image=url), annotations=[dict(annotation, result=results)])


@pytest.mark.parametrize(
    'url',
    [
        '/data/upload/3/0f1e2d3c-Tôle_1.png',
        '/data/upload/3/12345678-T%C3%B4le_1.png',
        '/data/local-files/?d=line%202/T%C3%B4le%201.png',
        'https://example.com/T%C3%B4le%201.png?signature=a.b',
    ],
)
def test_label_studio_image_urls(importer, url):
    write_noise_image(
        importer.source / 'Tôle (1).png' if 'upload' in url else importer.source / 'Tôle 1.png'
    )
    write_text_file(importer.source / 'project.json', [make_task(url, RECTANGLE)])
    assert list(importer().values()) == [[PIT]]


@pytest.mark.parametrize(
    ('value', 'expected'),
    [
        (dict(RECTANGLE, x=53, width=60, height=7.5, rotation=90), (47, 10, 53, 70)),
        (dict(points=[[10, 12.5], [30, 20], [15, 37.5]], polygonlabels=['pit']), PIT[1:]),
        (
            dict(x=50, y=50, radiusX=30, radiusY=3.75, rotation=90, ellipselabels=['pit']),
            (47, 10, 53, 70),
        ),
    ],
)
@pytest.mark.parametrize('is_minimal', [False, True])
def test_label_studio_shapes(importer, value, expected, is_minimal):
    write_noise_image(importer.source / 'a.png')
    minimal = dict(image='a.png', label=[value | SIZE], annotation_id=1, annotator=1)
    write_text_file(
        importer.source / 'p.json', [minimal if is_minimal else make_task('a.png', value)]
    )
    assert importer() == {'a.png': [('pit', *expected)]}


def test_label_studio_tasks_without_labels_are_not_defect_free(importer):
    predicted = make_task('predicted.png', RECTANGLE)
    tasks = [
        make_task('pit.png', RECTANGLE, updated_at='2026-02'),
        make_task('clean.png'),
        make_task('skipped.png', was_cancelled=True),
        make_task('tagged.png', dict(choices=['rust'])),
        dict(predicted, annotations=[], predictions=predicted['annotations']),
    ]
    tasks[0]['annotations'].append(dict(result=[], updated_at='2026-01'))
    for task in tasks:
        write_noise_image(importer.source / task['data']['image'])
    write_text_file(importer.source / 'project.json', tasks)
    assert importer() == {'pit.png': [PIT], 'clean.png': []}
    assert (
        importer.findings.items() >= dict(unlabelled=2, tag_only=1, several_annotations=1).items()
    )


def test_label_studio_yolo_export_without_images(importer):
    for name in ('a 1', '001'):
        write_noise_image(importer.source / f'{name}.png')
    for name in ('0f1e2d3c__a%201', '20270105-001'):
        write_text_file(importer.source / f'labels/{name}.txt', format_yolo([PIT], ['pit']))
    assert importer('--classes', 'pit') == {'a 1.png': [PIT]}


@pytest.mark.parametrize('is_export', [True, False])
def test_vott_json(importer, is_export):
    region = dict(tags=['pit'], boundingBox=dict(left=10, top=10, width=20, height=20))
    assets = {
        str(state): dict(asset=dict(name=f'a%20{state}.png', state=state), regions=regions)
        for state, regions in enumerate([[], [], [region]])
    }
    for key, asset in assets.items():
        write_noise_image(importer.source / f'a {key}.png')
        document = dict(assets=assets) if is_export else asset
        write_text_file(
            importer.source / ('x.json' if is_export else f'{key}-asset.json'), document
        )
    assert importer() == {'a 1.png': [], 'a 2.png': [PIT]}


@pytest.mark.parametrize(
    'text',
    [
        '"image","xmin","ymin","xmax","ymax","label"\r\n"a.png",10,10,30.0,30,"pit"',
        '\ufefffilename;width;height;class;xmin;ymin;xmax;ymax\n\na.png;100;80;pit;10;10;30,0;30\n',
    ],
)
def test_box_table(importer, text):
    write_noise_image(importer.source / 'a.png')
    write_text_file(importer.source / 'steel-export.csv', text)
    assert importer() == {'a.png': [PIT]}


@pytest.mark.parametrize(
    ('name', 'content'),
    [
        ('images.csv', 'id,Split,file\n3,train,1.png\n1,valid,2.png\n2,test,3.png'),
        ('splits.json', dict(train=['1.png'], val=['2'], test=['images/3.png'])),
    ],
)
def test_split_table_is_kept(importer, name, content):
    write_labelled_images(importer.source, '123')
    write_text_file(importer.source / name, content)
    importer()
    assert read_stored_splits(importer.out) == {'1.png': 'train', '2.png': 'val', '3.png': 'test'}


def test_split_that_cannot_be_kept_is_an_error(importer):
    write_labelled_images(importer.source / 'a', 'ab')
    write_labelled_images(importer.source / 'b', 'cd')
    path = write_text_file(importer.source / 'test.txt', 'renamed.png')
    assert 'name no image' in importer.get_error()
    path.write_text('a\nb')
    write_text_file(importer.source / 'val.txt', 'c\nd')
    assert 'no training images' in importer.get_error()


@pytest.mark.parametrize('name', ['log.json', 'log.xml', 'log.yaml'])
def test_large_unrelated_document_is_not_parsed(importer, name):
    write_labelled_images(importer.source, 'a')
    write_text_file(importer.source / name, '[{},' * LARGE_FILE_BYTES)  # invalid in each format
    assert importer() == {'a.png': [PIT]}


@pytest.mark.parametrize('encoding', ['utf-8-sig', 'utf-16'])
def test_large_label_file_is_parsed(importer, encoding):
    write_noise_image(importer.source / 'a.png')
    shape = dict(label='pit', points=[[10, 10], [30, 30]])
    text = json.dumps(dict(imageData='A' * LARGE_FILE_BYTES, shapes=[shape]))
    write_text_file(importer.source / 'a.json', text, encoding)
    assert importer() == {'a.png': [PIT]}


@pytest.mark.parametrize(
    ('referrer', 'declared'),
    [
        ('images/{}/img.txt', ''),
        ('images/{}/img.xml', 'C:/old/batch/img.png'),
        ('labels/{}/img.txt', ''),
        ('train.json', 'images/{}/img.png'),
    ],
)
def test_equal_names_in_many_directories_are_matched_without_a_scan(tmp_path, referrer, declared):
    index = ImageIndex(tmp_path, [tmp_path / f'images/{x}/img.png' for x in range(3000)])
    calls = []
    sys.setprofile(lambda *_: calls.append(None))
    try:
        actual = index.find_image('img', tmp_path / referrer.format(7), declared.format(7))
    finally:
        sys.setprofile(None)
    assert actual == tmp_path / 'images/7/img.png' and len(calls) < 3000


def test_output_symlink_loop_is_one_error(importer, cli):
    write_text_file(
        write_noise_image(importer.source / 'a.png').with_suffix('.xml'), format_voc([PIT])
    )
    importer.out.symlink_to(importer.out)
    message = cli('data', 'import', importer.source, '--out', importer.out, status=2)
    assert message.count('\n') == 1 and str(importer.out) in message


@pytest.mark.parametrize(('name', 'mode'), [('a.pgm', 'L'), ('a.ppm', 'RGB')])
def test_netpbm_images_are_imported(importer, tmp_path, name, mode):
    path = write_text_file(importer.source / 'a.xml', format_voc([PIT])).with_name(name)
    Image.open(write_noise_image(tmp_path / 'a.png')).convert(mode).save(path)
    assert importer() == {name: [PIT]}
