import csv
import json

import numpy as np
import pytest
import tifffile

import mmdefect
from mmdefect.io.images import read_image, write_image
from mmdefect.utils.files import lock_directory
from tests.blobs import PIT, SCRATCH, draw_patches, read_lines, write_frame, write_video
from tests.helpers import read_stored_boxes, write_text_file

PATCH = SCRATCH, 10, 20, 50, 30
EXPECTED = [dict(label='scratch', score=0.9, box=[10, 20, 50, 30])]


@pytest.fixture
def predict(cli, blobs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*argv, status=0):
        cli('predict', *argv, *blobs, '--out', 'out', status=status)
        return read_lines(tmp_path / 'out')

    return run


def test_files_directories_and_globs_give_one_line_per_image_in_order(predict, tmp_path):
    for name in ('a/f10.png', 'a/f9.PNG', 'a/deep/[1].bmp', 'b/x.png', 'b/y.tif', 'c.png'):
        write_frame(tmp_path / name, PATCH)
    write_text_file(tmp_path / 'a/notes.txt', 'not an image')
    write_text_file(tmp_path / 'a/._f9.png', 'a macOS side file')
    names = ['a/deep/[1].bmp', 'a/f9.PNG', 'a/f10.png', 'b/x.png', 'c.png']
    lines = predict('a', 'b/*.png', 'c.png', 'a/f10.png')
    assert lines == [dict(source=name, detections=EXPECTED) for name in names]


@pytest.mark.parametrize(
    ('size', 'box'), [((512, 128), [40, 20, 400, 60]), ((128, 512), [20, 40, 60, 400])]
)
def test_boxes_are_in_source_pixels(predict, tmp_path, size, box):
    write_frame(tmp_path / 'a.png', (PIT, *box), size=size)
    assert predict('a.png')[0]['detections'] == [dict(label='pit', score=0.8, box=box)]


def test_unreadable_files_get_errors_and_the_run_continues(predict, tmp_path):
    content = write_frame(tmp_path / 'in/4-good.jpg').read_bytes()
    (tmp_path / 'in/1-cut.jpg').write_bytes(content[:-100])
    for name in ('in/0-empty.png', 'in/2-phone.heic', 'in/3-film.mp4'):
        write_text_file(tmp_path / name, '')
    (tmp_path / 'nothing').mkdir()
    lines = predict('in', 'absent.png', 'no*.png', 'nothing', '--csv', '--draw', status=2)
    assert [line.get('detections') for line in lines] == [None] * 4 + [[]] + [None] * 3
    assert all(line['source'] in line['error'] for line in lines if 'detections' not in line)
    rows = csv.DictReader((tmp_path / 'out/detections.csv').read_text('utf-8-sig').splitlines())
    assert [row['status'] for row in rows] == ['error'] * 4 + ['clean'] + ['error'] * 3


def test_name_collisions_get_separate_outputs(predict, tmp_path):
    for index, name in enumerate(('a/x.png', 'b/x.png', 'b/x.bmp', 'c/X.png', 'c/x-1.png')):
        write_frame(tmp_path / name, (SCRATCH, 10 + index, 20, 50, 30))
    predict('a', 'b', 'c', '--draw', '--labelimg')
    assert len({path.name.lower() for path in (tmp_path / 'out/drawn').iterdir()}) == 5
    assert len({path.read_text() for path in (tmp_path / 'out/labelimg').glob('*.xml')}) == 5


def test_second_run_archives_the_first_and_skips_its_images(predict, tmp_path):
    write_frame(tmp_path / 'a.png', PATCH)
    first = predict('.', '--draw')
    assert predict('.', '--score-thr', 0.95) == [dict(source='a.png', detections=[])]
    assert read_lines(tmp_path / 'out/earlier-run-1') == first


def test_video_gives_a_line_per_frame_and_an_error_if_truncated(predict, tmp_path):
    video = write_video(
        tmp_path / 'v.avi', [draw_patches(128, 128), draw_patches(128, 128, PATCH)] * 50
    )
    lines = predict('v.avi')
    assert [(x['frame'], x['detections']) for x in lines] == list(enumerate([[], EXPECTED] * 50))
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 2 // 3])
    assert 'breaks off' in predict('v.avi', status=2)[-1]['error']


def test_csv_escapes_formulas(predict, tmp_path):
    write_frame(tmp_path / '=1+1,钢.png', PATCH)
    predict('=1+1,钢.png', '--csv')
    rows = list(csv.reader((tmp_path / 'out/detections.csv').read_text('utf-8-sig').splitlines()))
    assert rows[1][:4] == ["'=1+1,钢.png", '', 'defect', 'scratch']


def test_labelimg_and_coco_files_are_read_back_by_import_and_score(predict, cli, tmp_path):
    for index in range(10):
        image = np.random.default_rng(index).integers(0, 100, (128, 128), np.uint8)
        patches = draw_patches(128, 128, (SCRATCH, 10 + index, 20, 50, 30), (PIT, 70, 70, 90, 95))
        write_frame(tmp_path / f'in/{index}.png', (np.maximum(image, patches), 0, 0, 128, 128))
    predict('in', '--labelimg')
    cli(
        'data',
        'import',
        'out/labelimg',
        '--out',
        'data',
        '--split',
        '2:1:1',
        '--accept-predictions',
    )
    expected = [('pit', 70, 70, 90, 95), ('scratch', 13, 20, 50, 30)]
    assert read_stored_boxes(tmp_path / 'data')['3.png'] == expected
    annotations = tmp_path / 'data/annotations/test.json'
    names = [image['file_name'] for image in json.loads(annotations.read_text())['images']]
    predict(*(f'in/{name}' for name in names), '--coco', annotations)
    cli('score', 'out/detections.coco.json', '--data', 'data', '--out', 'scores')
    metrics = json.loads((tmp_path / 'scores/metrics.json').read_text())
    assert metrics['coco/bbox_mAP'] == pytest.approx(1)


def test_outputs_of_earlier_runs_are_not_inputs(blobs, tmp_path):
    for index in range(4):
        write_frame(tmp_path / f'{index}.png', PATCH)
    for name in ('first', 'first', 'second'):
        result = mmdefect.predict(tmp_path, tmp_path / name, draw=True, labelimg=True)
        assert result.image_count == 4
    assert mmdefect.predict(tmp_path / 'first/labelimg', tmp_path / 'third').image_count == 4


def test_function_returns_a_result_and_only_logs(blobs, tmp_path, capsys, caplog):
    inputs = str(write_frame(tmp_path / 'a.png', PATCH)), 'absent.png'
    with caplog.at_level('INFO', 'mmdefect'):
        result = mmdefect.predict(inputs, str(tmp_path / 'out'), keep_going=True)
    assert (result.image_count, result.counts, len(result.errors)) == (1, dict(scratch=1), 1)
    assert result.detections[inputs[0]].to_records() == EXPECTED
    assert 'Found 1 defect in 1 image' in caplog.text and not capsys.readouterr().out
    with pytest.raises(mmdefect.InputError, match='absent'):
        mmdefect.predict(inputs, tmp_path / 'out')


def test_interrupted_run_leaves_no_file_under_a_final_name(cli, blobs, tmp_path, monkeypatch):
    def interrupt_after_first(outcomes, *_):
        yield next(outcomes)
        raise KeyboardInterrupt

    argv = 'predict', write_frame(tmp_path / 'a.png', PATCH), *blobs, '--out', tmp_path / 'out'
    with monkeypatch.context() as patch:
        patch.setattr('mmdefect.workflows.predict.show_progress', interrupt_after_first)
        cli(*argv, '--csv', '--coco', status=130)
    assert [path.name for path in (tmp_path / 'out').iterdir()] == ['detections.jsonl.partial']
    cli(*argv)
    assert (tmp_path / 'out/earlier-run-1/detections.jsonl.partial').read_text().count('\n') == 1


def test_concurrent_run_is_rejected(predict, tmp_path):
    write_frame(tmp_path / 'a.png', PATCH)
    first = predict('a.png')
    with lock_directory(tmp_path / 'out'):
        assert predict('a.png', '--score-thr', 0.95, status=2) == first


def test_image_too_long_for_jpeg_is_drawn_as_png(predict, tmp_path):
    write_image(tmp_path / 'a.png', image := np.zeros((66_000, 8), np.uint8))
    predict('a.png', '--draw')
    assert len(read_image(tmp_path / 'out/drawn/a.png')) == 66_000
    with pytest.raises(mmdefect.InputError, match='8x66000'):
        write_image(tmp_path / 'a.jpg', image)


def test_every_tiff_page_is_predicted_and_drawn(predict, tmp_path):
    for page in (draw_patches(128, 128), draw_patches(128, 100, PATCH)):
        tifffile.imwrite(tmp_path / 'a.tif', page * np.uint16(16), append=True)
    lines = predict('a.tif', '--white-level', 4080, '--draw')
    assert [(x['frame'], x['detections']) for x in lines] == [(0, []), (1, EXPECTED)]
    assert len(list((tmp_path / 'out/drawn').iterdir())) == 2


def test_mosaic_needs_its_pattern(predict, tmp_path):
    write_image(tmp_path / 'a.png', np.tile(np.uint8([[9, 20], [20, 6]]), (64, 64)))
    assert 'Bayer mosaic' in predict('a.png', status=2)[0]['error']
    assert predict('a.png', '--bayer', 'rggb', '--draw')[0]['detections'] == []
    assert abs(read_image(tmp_path / 'out/drawn/a.jpg')[0, 0] - np.array([6, 20, 9])).max() <= 2
