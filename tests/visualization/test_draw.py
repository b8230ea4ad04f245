import matplotlib
import numpy as np
import pytest
from PIL import ImageFont

from mmdefect.utils.errors import InputError
from mmdefect.visualization.draw import FALLBACK_FONT, FONTS, PALETTE, draw_boxes


def draw_caption(caption):
    return draw_boxes(
        np.zeros((128, 256), np.uint8), np.array([[50, 50, 100, 100]]), [1], [caption]
    )


def test_boxes_scale_with_upscaled_image():
    image = draw_caption('pit')
    assert image.shape == (256, 512, 3)
    assert tuple(image[200, 150]) == tuple(image[150, 100]) == PALETTE[1]
    assert not image[150, 150].any()


def is_installed(font):
    try:
        return bool(ImageFont.truetype(font))
    except OSError:
        return False


@pytest.mark.skipif(
    not any(map(is_installed, [*FONTS[:-2], FALLBACK_FONT])), reason='needs a Chinese system font'
)
def test_chinese_captions_render_distinct_glyphs():
    assert not np.array_equal(draw_caption('划痕'), draw_caption('麻点'))
    assert not np.array_equal(draw_caption('划痕 0.81'), draw_caption('划痕 0.92'))


def test_font_environment_variable(monkeypatch):
    default = draw_caption('Риска')
    monkeypatch.setenv('MMDEFECT_FONT', f'{matplotlib.get_data_path()}/fonts/ttf/DejaVuSerif.ttf')
    assert not np.array_equal(draw_caption('Риска'), default)
    monkeypatch.setenv('MMDEFECT_FONT', 'absent.ttf')
    with pytest.raises(InputError, match='MMDEFECT_FONT'):
        draw_caption('pit')
