import importlib.util
import io
import pickle
import weakref

import numpy as np
import pytest
from PIL import Image

import mmdefect
from mmdefect.visualization.draw import PALETTE
from tests.blobs import PIT, SCRATCH, create_blob_detector, draw_patches, write_frame

PATCHES = (SCRATCH, 10, 40, 50, 60), (PIT, 70, 70, 90, 95)


def test_iteration_indexing_and_concatenation():
    detections = create_blob_detector()(draw_patches(128, 128, *PATCHES))
    assert [(x.label, x.box) for x in detections] == [
        ('scratch', PATCHES[0][1:]),
        ('pit', PATCHES[1][1:]),
    ]
    assert detections[-1].score == pytest.approx(0.8)
    assert (detections[1:] + detections[:1]).names == ['pit', 'scratch']
    assert [] + detections == list(detections)  # noqa: RUF005
    assert repr(detections[:1]) == 'Detections(scratch 0.90 [10, 40, 50, 60])'
    assert pickle.loads(pickle.dumps(detections)).to_records() == detections.to_records()


@pytest.mark.parametrize('kind', ['path', 'bytes', 'array', '16-bit array'])
def test_plot_draws_the_boxes_on_the_source_image(tmp_path, kind):
    path, pixels = write_frame(tmp_path / 'a.png', *PATCHES), draw_patches(128, 128, *PATCHES)
    images = {'path': path, 'bytes': path.read_bytes(), 'array': pixels}
    detector = create_blob_detector(white_level=2550)
    detections = detector(images.get(kind, pixels.astype(np.uint16) * 10))
    plot = detections.plot()  # upscaled four times
    assert plot.getpixel((41, 200)) == PALETTE[0][::-1] and plot.getpixel((120, 200)) >= (250,) * 3
    assert Image.open(io.BytesIO(detections._repr_jpeg_())).size == (512, 512)


def test_results_do_not_keep_arrays_alive():
    detector, image = create_blob_detector(), draw_patches(128, 128, *PATCHES)
    detections, reference = detector(image), weakref.ref(image)
    image = image.copy()
    detector(image)
    assert reference() is None and detections._repr_jpeg_() is None
    with pytest.raises(mmdefect.InputError, match='`image`'):
        detections.plot()
    assert detections.plot(image).getpixel((41, 200)) == PALETTE[0][::-1]


@pytest.mark.parametrize('name', mmdefect._EXPORTS)
def test_public_name_is_callable_and_is_no_submodule(name):
    assert callable(getattr(mmdefect, name)) and name in dir(mmdefect)
    assert importlib.util.find_spec(f'mmdefect.{name}') is None
