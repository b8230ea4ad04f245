import base64
import io

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image
from selenium.webdriver import Keys

from mmdefect import Detector
from tests.blobs import (
    FAINT_PIT,
    SCRATCH,
    create_blob_detector,
    create_blob_model,
    draw_patches,
    read_lines,
    write_frame,
)
from tests.helpers import write_text_file

PATCHES = (SCRATCH, 10, 20, 50, 30), (FAINT_PIT, 60, 80, 90, 120)
PIXELS = draw_patches(300, 140, *PATCHES)


def encode_image(pixels, image_format, orientation=1):
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels).save(buffer, image_format, exif=exif.tobytes(), lossless=True)
    return buffer.getvalue()


def drop_paths(browser, *paths):
    data = dict(items=[], files=list(map(str, paths)), dragOperationsMask=1)
    for event_type in ('dragEnter', 'dragOver', 'drop'):
        event = dict(type=event_type, x=600, y=50, data=data)
        browser.driver.execute_cdp_cmd('Input.dispatchDragEvent', event)


@pytest.mark.parametrize(
    'data',
    [
        cv2.imencode('.tif', PIXELS)[1].tobytes(),
        cv2.imencode('.pgm', PIXELS)[1].tobytes(),
        cv2.imencode('.png', (PIXELS * (4095 / 255)).round().astype(np.uint16))[1].tobytes(),
        encode_image(np.rot90(PIXELS), 'WEBP', orientation=6),
    ],
    ids=['tiff', 'pgm', '12-bit', 'exif-webp'],
)
def test_preview_has_the_models_pixels_and_no_metrics(serve, data):
    client = serve(create_blob_detector(tile=128, white_level=4095))
    body = client.post('/preview', content=data).json()
    assert np.array_equal(Image.open(io.BytesIO(base64.b64decode(body['image']))), PIXELS)
    assert [x['box'] for x in body['detections']] == [list(x[1:]) for x in PATCHES]
    assert 'mmdefect_defects_total{' not in client.get('/metrics').text


def test_log_in_add_images_move_the_threshold_and_download(serve, browser, tmp_path):
    client = serve(Detector(create_blob_model(('<i>scratch', 'pit'))), 'secret', name='line-3')
    browser.open(client.base_url)
    browser.wait_for_text('Enter the value of MMDEFECT_TOKEN')
    browser.find('#token').send_keys('wröng€', Keys.ENTER)
    browser.wait_for_text('That token is wrong')
    browser.find('#token').clear()
    browser.find('#token').send_keys('secret', Keys.ENTER)
    browser.wait_for_text('<i>scratch 0.25', '#model')
    assert 'line-3' in browser.get_text('#model') and not browser.get_text('#connection')

    write_frame(tmp_path / 'coil/top/a.tif', *PATCHES)
    write_text_file(tmp_path / 'coil/notes.txt', 'not an image')
    drop_paths(browser, tmp_path / 'coil')
    browser.wait_for_text('coil/top/a.tif: 1 defect')
    broken = [write_text_file(tmp_path / name, 'broken') for name in ('b.png', 'c.png')]
    browser.find('#files').send_keys('\n'.join(map(str, broken)))
    browser.wait_for_text('1 defect in 1 of 1 inspected image. 2 files not inspected.')
    browser.click('[name=Retry]')
    browser.wait_for_text('b.png was not inspected')
    browser.click('figure:last-child [name=Remove]')
    browser.find('#threshold').send_keys(Keys.HOME)
    assert browser.get_texts('#results td')[4:] == [' pit', '0.20', '60, 80', '30×40']  # noqa: RUF001
    browser.check_layout()

    browser.click('#download')
    browser.wait_until((tmp_path / 'detections.jsonl').exists)
    first, second = read_lines(tmp_path)
    assert [x['box'] for x in first['detections']] == [[10, 20, 50, 30], [60, 80, 90, 120]]
    assert second['source'] == 'b.png' and 'not a readable' in second['error']
    browser.click('#results tr:last-child')
    assert browser.get_texts('#viewer text') == ['pit 0.20', '<i>scratch 0.90']

    browser.open(client.base_url.join('health'))
    browser.driver.back()
    is_model_threshold = browser.find('#use-model-thresholds').is_selected()
    expected = '(off)' if is_model_threshold else browser.find('#threshold').get_property('value')
    assert browser.get_text('#threshold-value') == expected


def test_stopped_service_and_changed_model_are_explained(serve, browser, tmp_path):
    client, image = serve(), str(write_frame(tmp_path / 'a.png', *PATCHES))
    browser.open(client.base_url)
    browser.find('#files').send_keys(image)
    browser.wait_for_text('1 defect in 1 of 1')
    client.stop_server()
    browser.find('#files').send_keys(image)
    browser.wait_for_text('The server does not respond')
    assert not browser.find('#download').is_enabled()

    detector = Detector(create_blob_model(('crack', 'dent')), score_thr=0.1)
    serve(detector, port=client.base_url.port, name='second')
    browser.wait_for_text('4 defects in 2 of 2')
    text = browser.get_text()
    assert 'another model' in text and 'dent 0.1' in text and 'scratch' not in text
    assert 'does not respond' not in text
