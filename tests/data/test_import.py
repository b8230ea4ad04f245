"""Import directories with irregular layouts and contents."""

import unicodedata

import numpy as np
import pytest
from PIL import Image

from mmdefect.data import importer as importer_module
from mmdefect.data.importer import ImportOptions, import_dataset
from mmdefect.io.images import read_image, write_image
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import lock_directory
from tests.data.exporters import format_voc, format_yolo
from tests.helpers import read_stored_boxes, write_noise_image, write_text_file

PIT, RUST = ('pit', 10, 10, 30, 30), ('rust', 50, 40, 90, 70)


def write_labelled_image(directory, stem, *boxes, **declared):
    write_noise_image(directory / f'{stem}.png')
    return write_text_file(directory / f'{stem}.xml', format_voc(boxes, **declared))


def test_empty_label_file_is_defect_free_and_missing_is_unlabelled(importer):
    write_labelled_image(importer.source, 'defect', PIT)
    write_noise_image(write_text_file(importer.source / 'clean1.txt', '').with_suffix('.png'))
    write_labelled_image(importer.source, 'clean2')
    write_noise_image(
        write_text_file(importer.source / 'clean3.json', dict(shapes=[])).with_suffix('.png')
    )
    write_noise_image(importer.source / 'unseen.png')
    expected = {'defect.png': [PIT], 'clean1.png': [], 'clean2.png': [], 'clean3.png': []}
    assert importer() == expected
    assert '[1] Images excluded because they have no label file' in importer.summary
    assert importer('--unlabelled', 'clean') == expected | {'unseen.png': []}


def test_names_match_across_case_accents_and_suffixes(importer):
    write_noise_image(importer.source / unicodedata.normalize('NFD', 'Café.JPG'))
    write_text_file(importer.source / 'CAFÉ.XML', format_voc([PIT]))
    write_noise_image(importer.source / 'b.png')
    write_text_file(importer.source / 'b.png.xml', format_voc([RUST]))
    write_noise_image(importer.source / 'c.png')
    write_text_file(importer.source / 'export_17.xml', format_voc([PIT, RUST], 'E:\\old\\C.jpg'))
    assert list(map(importer().get, ('b.png', 'c.png'))) == [[RUST], [PIT, RUST]]
    assert importer.audit['boxes'] == 4


def test_stale_declared_name_does_not_reassign_boxes(importer):
    write_labelled_image(importer.source, 'a1', PIT, name='b.png')
    write_labelled_image(importer.source, 'b', RUST, name='a1.png')
    write_text_file(importer.source / 'a10.xml', format_voc([RUST], 'a1.png'))
    assert importer() == {'a1.png': [PIT], 'b.png': [RUST]}
    assert 'a10.xml: 1 box' in importer.summary


def test_batches_may_reuse_names(importer):
    for coil, box in (('coil1', PIT), ('coil2', RUST)):
        write_noise_image(importer.source / 'images' / coil / '1.png')
        write_text_file(importer.source / 'labels' / coil / '1.xml', format_voc([box]))
        write_text_file(importer.source / 'labels' / coil / '2.xml', format_voc([box]))
    write_noise_image(importer.source / 'images/coil2/2.png')
    assert importer() == {
        'images_coil1_1.png': [PIT],
        'images_coil2_1.png': [RUST],
        '2.png': [RUST],
    }
    assert importer.findings['missing_image'] == 1


@pytest.mark.parametrize('layout', ['beside', 'apart', 'coco'])
def test_batch_without_images_does_not_label_other_batch(importer, layout):
    directory = {'beside': '', 'apart': 'images', 'coco': 'images'}[layout]
    write_noise_image(importer.source / directory / 'coil2/1.png')
    if layout == 'coco':
        document = dict(
            images=[dict(id=n, file_name=f'coil{n}/1.png') for n in (1, 2)],
            categories=[dict(id=0, name='pit')],
            annotations=[
                dict(image_id=n, category_id=0, bbox=[x, 10, 20, 20]) for n, x in ((1, 60), (2, 10))
            ],
        )
        write_text_file(importer.source / 'all.json', document)
    else:
        for coil, box in (('coil1', RUST), ('coil2', PIT)):
            write_text_file(
                importer.source / (directory and 'labels') / coil / '1.xml', format_voc([box])
            )
    assert importer() == {'1.png': [PIT]}
    assert importer.findings['missing_image'] == 1


def test_label_matches_across_directories_only_with_unique_names(importer):
    write_labelled_image(importer.source / 'coil1', '1', PIT)
    write_text_file(importer.source / 'coil1/2.xml', format_voc([RUST]))
    write_noise_image(importer.source / 'coil2/2.png')
    assert importer()['2.png'] == [RUST]
    write_labelled_image(importer.source / 'coil2', '1', PIT)
    assert '2.png' not in importer()


def test_ancestors_of_source_are_ignored(importer, tmp_path):
    importer.source = tmp_path / 'test' / 'source'
    for split, box in (('train', PIT), ('test', RUST)):
        write_noise_image(importer.source / split / 'images/1.png')
        write_text_file(importer.source / split / 'labels/1.xml', format_voc([box]))
    assert importer() == {'train_images_1.png': [PIT], 'test_images_1.png': [RUST]}


def test_two_images_with_one_stem(importer):
    write_labelled_image(importer.source, 'a', PIT)
    write_noise_image(importer.source / 'a.bmp')
    message = importer.get_error()
    assert all(part in message for part in ('a.xml', 'a.bmp', 'a.png', '--ignore'))
    assert importer('--ignore', '*.BMP') == {'a.png': [PIT]}
    write_labelled_image(importer.source, 'a', PIT, name='a.bmp')
    assert importer() == {'a.bmp': [PIT]}


def test_several_label_files_for_one_image(importer):
    write_labelled_image(importer.source, 'a', PIT)
    write_text_file(importer.source / 'yolo/classes.txt', 'rust\npit')
    write_text_file(
        importer.source / 'yolo/a.txt', format_yolo([('pit', 9, 9, 30, 30)], ['rust', 'pit'])
    )
    write_text_file(importer.source / 'a_rust.xml', format_voc([RUST], 'a.png'))
    assert importer() == {'a.png': [PIT, RUST]}
    assert (importer.findings['repeated_labels'], importer.findings['merged_labels']) == (1, 1)


def test_conflicting_label_files_are_rejected(importer):
    write_labelled_image(importer.source, 'a', PIT)
    write_text_file(importer.source / 'old/a.xml', format_voc([('dent', 10, 10, 31, 33)]))
    assert 'label the same defect differently' in importer.get_error()
    assert importer('--ignore', 'old') == {'a.png': [PIT]}


def test_class_lists(importer):
    for directory, names in (('monday', 'pit\nrust'), ('tuesday', 'rust\npit')):
        write_noise_image(importer.source / directory / f'{directory}.png')
        write_text_file(
            importer.source / directory / f'{directory}.txt', format_yolo([PIT], ['pit'])
        )
        write_text_file(importer.source / directory / 'classes.txt', names)
    write_text_file(importer.source / 'data.yaml', 'names: [pit, rust, dent]')
    message = importer.get_error()
    assert all(part in message for part in ('data.yaml', 'classes.txt', 'entry 1', '--classes'))
    by_folder = importer('--ignore', 'data.yaml')
    assert by_folder == {'monday.png': [PIT], 'tuesday.png': [('rust', *PIT[1:])]}
    assert importer('--classes', importer.source / 'data.yaml')['tuesday.png'] == [PIT]


def test_classes_rename_and_drop(importer):
    write_labelled_image(
        importer.source, 'a', ('scratch ', 1, 1, 9, 9), ('Scrach', 2, 2, 9, 9), PIT
    )
    write_labelled_image(importer.source, 'b', RUST, ('grade1', 1, 1, 9, 9), ('grade2', 1, 1, 9, 9))
    assert 'Did you mean "Scrach"' in importer.get_error('--rename', 'Scrack=scratch')
    assert 'a.xml, object 2: class "Scrach"' in importer.get_error('--classes', 'scratch', 'pit')
    importer()
    assert importer.findings['class_typo'] == 1
    flags = ('--rename', 'Scrach=scratch', '--drop', 'rust', 'grade1', 'grade2')
    boxes = importer(*flags, '--classes', 'scratch,pit')
    assert [box[0] for box in boxes['a.png']] == ['pit', 'scratch', 'scratch']
    assert (boxes['b.png'], importer.audit['classes']) == ([], ['scratch', 'pit'])
    assert importer.findings['dropped_class'] == 3


def test_changed_and_dropped_boxes_are_reported(importer):
    outside = ('pit', 200, 0, 210, 9)
    write_labelled_image(
        importer.source, 'a', ('pit', 30, 30, 10, 10), ('rust', 90, -5, 120, 9), outside
    )
    write_labelled_image(importer.source, 'b', outside)
    write_labelled_image(importer.source, 'c', PIT, PIT)
    assert importer() == {'a.png': [PIT, ('rust', 90, 0, 100, 9)], 'c.png': [PIT, PIT]}
    expected = dict(box_outside=2, box_clipped=1, no_usable_box=1, repeated_box=1)
    assert expected.items() <= importer.findings.items()


def test_declared_size_mismatch(importer):
    write_labelled_image(importer.source, 'zero', PIT, size=(0, 0))
    write_labelled_image(importer.source, 'wrong', PIT, size=(640, 480))
    write_labelled_image(importer.source, 'shrunk', ('rust', 100, 80, 180, 140), size=(200, 160))
    assert '--size-mismatch rescale' in importer.get_error()
    assert importer('--ignore', 'shrunk.*') == {'zero.png': [PIT], 'wrong.png': [PIT]}
    assert importer('--size-mismatch', 'rescale')['shrunk.png'] == [RUST]


@pytest.mark.parametrize('orientation', [5, 6, 7, 8])
@pytest.mark.parametrize('tool_applied_exif', [False, True])
def test_boxes_follow_exif_orientation(importer, orientation, tool_applied_exif):
    def find_bright_box(pixels):
        rows, columns = np.nonzero(pixels > 127)
        return 'pit', columns.min(), rows.min(), columns.max() + 1, rows.max() + 1

    stored = np.zeros((80, 100), np.uint8)
    stored[8:24, 16:64] = 255
    image, path = Image.fromarray(stored), importer.source / 'a.jpg'
    image.getexif()[0x0112] = orientation
    importer.source.mkdir()
    image.save(path, exif=image.getexif())
    shown = read_image(path) if tool_applied_exif else stored
    write_text_file(
        path.with_suffix('.xml'), format_voc([find_bright_box(shown)], size=shown.shape[::-1])
    )
    assert importer() == {'a.jpg': [find_bright_box(read_image(importer.out / 'images/a.jpg'))]}


def test_white_level_ignores_hot_pixels(importer):
    for stem, peak in (('dark', 700), ('bright', 3000)):
        pixels = np.random.default_rng(0).integers(0, peak, (200, 200), np.uint16)
        pixels[5, 5] = 65535
        write_labelled_image(importer.source, stem, PIT, size=(200, 200))
        write_image(importer.source / f'{stem}.png', pixels)
    importer()
    assert importer.audit['white_level'] == 4095


def test_one_error_lists_all_unreadable_images(importer):
    for stem in 'abc':
        write_labelled_image(importer.source, stem, PIT)
    for path in (importer.source / 'a.png', importer.source / 'c.png'):
        path.write_bytes(path.read_bytes()[:999])
    message = importer.get_error()
    assert 'a.png' in message and 'c.png' in message and 'b.png' not in message


def test_source_without_labels_or_images_is_rejected(importer):
    assert 'is not a directory' in importer.get_error()
    write_text_file(importer.source / 'b.xml', format_voc([PIT]))
    assert 'contains no JPEG' in importer.get_error()
    write_noise_image(importer.source / 'a.png')
    assert 'matches an image by name' in importer.get_error()


def test_source_with_only_defect_free_images(importer):
    write_noise_image(importer.source / 'a.png')
    assert '--unlabelled clean' in importer.get_error()
    assert importer('--unlabelled', 'clean') == {'a.png': []}
    assert 'nothing can be trained' in importer.summary


def test_output_directory_is_protected(importer, cli, tmp_path):
    write_labelled_image(importer.source, 'a', PIT)
    importer()
    write_text_file(tmp_path / 'thesis/chapter.tex', 'mine')

    def get_error(out, *flags):
        return cli('data', 'import', importer.source, '--out', out, *flags, status=2)

    assert '--overwrite' in get_error(importer.out)
    assert 'is not a dataset' in get_error(tmp_path / 'thesis', '--overwrite')
    assert 'never written to' in get_error(importer.source / 'out')
    assert 'never written to' in get_error(tmp_path, '--overwrite')
    write_text_file(importer.out / 'run/best.pth', 'weights')
    write_text_file(importer.out / '.git/HEAD', 'history')
    assert '.git, run besides' in get_error(importer.out, '--overwrite')


@pytest.mark.parametrize(
    ('failure', 'status'), [(KeyboardInterrupt, 130), (OSError(28, 'Full'), 1)]
)
def test_interrupted_import_keeps_existing_dataset(importer, cli, monkeypatch, failure, status):
    def raise_error(*_):
        raise failure

    write_labelled_image(importer.source, 'a', PIT)
    before = importer()
    write_labelled_image(importer.source, 'b', RUST)
    monkeypatch.setattr(importer_module, 'write_audit', raise_error)
    for out in (importer.out, importer.out.with_name('new')):
        cli('data', 'import', importer.source, '--out', out, '--overwrite', status=status)
    assert read_stored_boxes(importer.out) == before
    assert sorted(path.name for path in importer.out.parent.iterdir()) == ['dataset', 'source']


def test_overwrite_keeps_files_that_the_user_added(importer):
    for stem in 'ab':
        write_labelled_image(importer.source, stem, PIT)
    importer()
    for name in ('images/notes/1.txt', 'images/c.png', 'annotations/mine.json'):
        write_text_file(importer.out / name, 'mine')
    (importer.source / 'b.png').unlink()
    write_labelled_image(importer.source, 'c', RUST)
    assert importer() == {'a.png': [PIT], 'c.png': [RUST]}
    for name in ('images/notes/1.txt', 'images/c.png.kept', 'annotations/mine.json'):
        assert (importer.out / name).read_text() == 'mine'
    assert not (importer.out / 'images/b.png').exists()


def test_concurrent_import_is_rejected(importer, cli):
    write_labelled_image(importer.source, 'a', PIT)
    before = importer()
    with lock_directory(importer.out):
        argv = 'data', 'import', importer.source, '--out', importer.out, '--overwrite'
        assert 'Another command' in cli(*argv, status=2)
    assert read_stored_boxes(importer.out) == before


def test_mosaic_is_stored_demosaiced(importer):
    write_text_file(importer.source / 'a.xml', format_voc([PIT]))
    write_image(importer.source / 'a.bmp', np.tile(np.uint8([[90, 120], [120, 60]]), (40, 50)))
    assert '--bayer' in importer.get_error()
    assert importer('--bayer', 'RGGB') == {'a.png': [PIT]}
    assert (read_image(importer.out / 'images/a.png') == (60, 120, 90)).all()


def test_white_level_that_clips_an_image_is_rejected(importer):
    write_labelled_image(importer.source, 'a', PIT)
    write_image(importer.source / 'a.png', np.full((80, 100), 30_000, np.uint16))
    assert 'clipped' in importer.get_error('--white-level', 4095)


def test_audit_page_escapes_names(importer):
    name = '<script>alert(1)</script>" onload="x'
    write_labelled_image(importer.source, "a&b'{{7}}", (name, 1, 1, 9, 9))
    importer()
    page = (importer.out / 'audit.html').read_text('utf-8')
    assert '&lt;script&gt;alert(1)' in page and 'a&amp;b&#39;{{7}}.png' in page
    assert '<script>' not in page and '" onload' not in page and '="http' not in page


def test_undersized_defects_recommend_tiling(importer):
    write_noise_image(importer.source / 'a.png', 4000, 100)
    write_text_file(
        importer.source / 'a.xml',
        format_voc([('pit', 9, 9, 25, 25), ('rust', 0, 0, 900, 90)], size=(0, 0)),
    )
    importer()
    assert importer.audit['findings']['too_small']['items'] == ['pit: 100% of boxes at 640 px']
    assert '--tile 1280 --img-size 640' in importer.summary  # halved, the pit is 8 px long


def test_import_dataset_returns_result_and_does_not_print(dataset, tmp_path, capsys):
    result = import_dataset(str(dataset.parent / 'labelled'), str(tmp_path / 'out'))
    assert (result.directory, result.audit.image_count) == (tmp_path / 'out', 40)
    assert repr(result).startswith('40 images') and 'Audit of out' in result._repr_html_()
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    'options', [dict(classes='pit'), dict(unlabelled='keep'), dict(size_mismatch='scale')]
)
def test_invalid_import_option_is_rejected(options):
    with pytest.raises(InputError, match=next(iter(options))):
        ImportOptions(**options)
