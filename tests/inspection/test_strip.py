import base64
import tracemalloc

import cv2
import numpy as np
import pytest

from mmdefect import InputError, StripInspector
from tests.blobs import PIT, SCRATCH, create_blob_detector, draw_patches

PATCHES = [
    (PIT, 20, 0, 30, 8),
    (SCRATCH, 100, 50, 104, 1400),
    (PIT, 140, 96, 170, 110),
    (SCRATCH, 120, 700, 290, 704),
    (PIT, 280, 1490, 300, 1500),
]
STRIP = draw_patches(300, 1500, *PATCHES)


def inspect_chunks(chunks, tile=128):
    inspector = StripInspector(create_blob_detector(tile=tile), 300)
    return [x for chunk in chunks for x in inspector.feed(chunk)] + inspector.finish()


def test_each_defect_is_returned_once_in_strip_coordinates():
    assert sorted(x.box for x in inspect_chunks([STRIP])) == sorted(x[1:] for x in PATCHES)


@pytest.mark.parametrize('tile', [128, 200, 0])
@pytest.mark.parametrize('chunk_count', [2, 7, 100, 3000])
def test_result_is_independent_of_chunk_heights(chunk_count, tile):
    cuts = np.sort(np.random.default_rng(chunk_count).integers(0, 1501, chunk_count))
    assert inspect_chunks(np.split(STRIP, cuts), tile) == inspect_chunks([STRIP], tile) != []


def test_defect_is_returned_within_one_tile_of_its_end():
    inspector, delays = StripInspector(create_blob_detector(tile=128), 300), []
    for row in np.split(STRIP, 1500):
        delays += [inspector.row_count - defect.box[3] for defect in inspector.feed(row)]
    assert len(delays) >= 3 and min(delays) >= 0 and max(delays) <= 128


def test_skip_offsets_later_boxes():
    inspector = StripInspector(create_blob_detector(tile=128), 300)
    inspector.skip(10**8)
    (defect,) = inspector.feed(STRIP[:40]) + inspector.finish()
    assert defect.box == (20, 10**8, 30, 10**8 + 8)


def test_memory_is_constant_along_a_continuous_scratch():
    inspector = StripInspector(create_blob_detector(tile=128), 64)
    chunk, allocated = draw_patches(64, 1000, (SCRATCH, 5, 0, 8, 1000), (PIT, 30, 500, 40, 510)), []
    tracemalloc.start()
    for _ in range(2):
        assert sum(len(inspector.feed(chunk)) for _ in range(30)) == 30
        allocated.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert allocated[1] < allocated[0] + 50_000
    assert [x.box for x in inspector.finish()] == [(5, 0, 8, 60_000)]


def test_thumbnail_shows_a_defect_across_tile_rows():
    inspector = StripInspector(create_blob_detector(tile=128), 400, thumbnails=True)
    (defect,) = (
        inspector.feed(draw_patches(400, 700, (SCRATCH, 150, 290, 190, 450))) + inspector.finish()
    )
    thumbnail = cv2.imdecode(
        np.frombuffer(base64.b64decode(defect.thumbnail), np.uint8), cv2.IMREAD_COLOR
    )
    *_, width, height = cv2.boundingRect(cv2.inRange(thumbnail, (225,) * 3, (255,) * 3))
    assert height / width == pytest.approx(160 / 40, rel=0.1)


def test_rows_of_another_width_are_rejected():
    with pytest.raises(InputError, match='300 pixels wide'):
        inspect_chunks([STRIP[:, :299]])
