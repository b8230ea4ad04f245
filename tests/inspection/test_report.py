import base64
import re
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from selenium.webdriver import ActionChains

from mmdefect.visualization.figures import (
    decode_box_thumbnail,
    encode_base64_jpeg,
    encode_box_thumbnail,
)
from tests.blobs import PIT, SCRATCH
from tests.helpers import write_text_file
from tests.inspection.test_cameras import REJECT, write_strip

RULES = """
[[rule]]
verdict = 'review'
classes = ['scratch']
[[rule]]
verdict = 'reject'
classes = ['pit']
more_than = 2
per_metres = 1
"""
PIT_ROWS = 30, 1210, 1225, 1240, 2910


@pytest.fixture
def report(cli, blobs, tmp_path, monkeypatch):
    """A 30 m coil. Camera `top` has pits, and `bottom` a scratch and a damaged frame."""
    monkeypatch.chdir(tmp_path)
    write_strip('top', *((PIT, 20, row, 30, row + 10) for row in PIT_ROWS), frame_count=30)
    write_strip('bottom', (SCRATCH, 60, 520, 64, 580), frame_count=30)
    write_text_file(Path('bottom/20.png'), 'damaged')
    cameras = [f'--camera={name}={tmp_path / name}' for name in ('top', 'bottom')]
    rules = '--rules', write_text_file(Path('rules.toml'), RULES), '--mm-per-pixel', 10
    flags = '--tile', 128, '--coil', 'K 17', '--out', 'out'
    cli('inspect', *cameras, *blobs, *rules, *flags, status=REJECT)
    return tmp_path / 'out/report.html'


def test_report_names_its_causes_and_settings_but_no_path(report, browser, tmp_path):
    assert tmp_path.name not in report.read_text('utf-8')
    browser.open(report)
    assert re.split('\n+', browser.get_text('.answer')) == [
        'REJECT Coil K 17',
        'Reject: more than 2 pit within 1 m. 3 defects from 12.10 to 12.50 m.',
        'Review: any scratch. scratch at 5.20 to 5.80 m on bottom.',
        'Review: not inspected. 20.00 to 21.00 m on bottom '
        '(not a readable JPEG, PNG, BMP, TIFF, PNM or WebP image).',
    ]
    facts = browser.get_text('.columns')
    assert all(x in facts for x in (str(date.today().year), 'blobs', '10 mm per pixel', '0.250'))
    assert 'a minute' not in browser.get_text()
    browser.check_layout()
    # Without this, printing drops the backgrounds, and so the colour key.
    assert browser.find('.key').value_of_css_property('print-color-adjust') == 'exact'


def test_every_mark_leads_to_its_image(report, browser):
    def click_mark(mark):
        ActionChains(browser.driver, 0).click(mark).perform()
        texts = browser.get_text('#viewer .controls > span'), browser.get_text('#viewer p')
        browser.click('#viewer [name=close]')
        return '\n'.join(texts)

    def get_marks():
        return browser.driver.find_elements('css selector', '#map .mark')

    browser.open(report)
    browser.select_option('Camera', 'bottom')
    (mark,) = get_marks()
    assert len(browser.get_texts('figcaption')) == 1
    assert '5.20 to 5.80 m\n600 to 640 mm across\nbottom: 5.png' in click_mark(mark)
    browser.click('#counts tr:nth-child(3) a')
    assert len(get_marks()) == len(browser.get_texts('figcaption')) == len(PIT_ROWS)
    browser.click('.answer a[data-range]')
    assert [x.count('top: 12.png') for x in map(click_mark, get_marks())] == [1, 1, 1]
    browser.click('[name=map-fit]')
    assert any(click_mark(x).startswith('1 of 3') for x in get_marks())  # they hide each other


def test_thumbnail_keeps_its_box_beside_the_pixels():
    pixels = np.zeros((400, 900), np.uint8)
    thumbnail = encode_box_thumbnail(pixels, np.array([500, 100, 520, 110.0]))
    image, box = decode_box_thumbnail(thumbnail)
    assert (image.region, box) == ((0, 0, 96, 96), (38, 43, 58, 53))
    assert base64.b64decode(image.jpeg).startswith(b'\xff\xd8')
    image, box = decode_box_thumbnail(encode_base64_jpeg(pixels))  # its box was drawn in
    assert (image.region, box) == ((0, 0, 900, 400), None)
