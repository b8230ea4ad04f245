import jinja2
import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

from mmdefect.visualization import pages
from mmdefect.visualization.figures import LABEL_LAYER, PageBox, embed_crop, embed_image
from tests.helpers import make_scratch_image

TEMPLATE = """
{% import 'visualization/macros.html' as ui with context %}{% include 'visualization/head.html' %}
<p>{{ ui.render_filter_link('all', {'Class': names[1]}, 'second class') }}
{% call ui.render_gallery('all', {'Class': names}, page_size=2) %}{% for index in range(5) %}
{% call ui.render_figure(image, boxes, boxes[0].xyxy, {'Class': names[index % 2]}) %}
figure {{ index }}{% endcall %}{% endfor %}{% endcall %}
"""
NAMES = ['</script><i>\'"', '划  痕']


@pytest.fixture
def page(tmp_path, monkeypatch):
    environment = pages._get_environment()
    loader = jinja2.ChoiceLoader([jinja2.DictLoader({'test': TEMPLATE}), environment.loader])
    monkeypatch.setattr(environment, 'loader', loader)
    boxes = [PageBox((60, 90, 80, 110), 0, NAMES[0]), PageBox((5, 5, 40, 40), 1, 'b', LABEL_LAYER)]
    image = embed_image(make_scratch_image())
    pages.write_page(tmp_path / 'page.html', 'test', image=image, boxes=boxes, names=NAMES)
    return tmp_path / 'page.html'


def test_image_is_embedded_once(page):
    assert page.read_text('utf-8').count('data:image/jpeg') == 1


@pytest.mark.parametrize(
    'box, expected',
    [((0, 0, 4, 4), (0, 0, 96, 50)), ((290, 9, 300, 20), (204, 0, 300, 50)),
     ((0, 0, 300, 50), (0, 0, 300, 50))],
)  # fmt: skip
def test_crop_stays_within_the_image(box, expected):
    assert embed_crop(np.zeros((50, 300), np.uint8), box).region == expected


def test_gallery_filters_and_pages(page, browser):
    browser.open(page)
    assert browser.get_texts('figcaption') == ['figure 0', 'figure 1']
    browser.click('.gallery button')
    assert browser.get_text('output') == '5 of 5 shown.'
    browser.select_option('Class', NAMES[0])
    assert browser.get_texts('figcaption') == ['figure 0', 'figure 2']
    browser.click('a')
    assert browser.get_texts('figcaption') == ['figure 1', 'figure 3']
    browser.click('figure:not([hidden]) svg')
    ActionChains(browser.driver).send_keys(Keys.ARROW_RIGHT).perform()
    assert browser.get_text('#viewer p') == 'figure 3'


def test_viewer_zooms_pans_and_hides_boxes(page, browser):
    def get_box_centre_and_width():
        box = browser.run_script(
            'return document.querySelector("#viewer .box").getBoundingClientRect().toJSON()'
        )
        return np.array([box['x'] + box['width'] / 2, box['y'] + box['height'] / 2]), box['width']

    browser.open(page)
    browser.click('figure svg')
    assert browser.get_texts('#viewer text') == [NAMES[0], 'b']
    browser.click('[name=fit]')
    centre, width = get_box_centre_and_width()
    origin = ScrollOrigin.from_viewport(*centre.round().astype(int).tolist())
    ActionChains(browser.driver).scroll_from_origin(origin, 0, -300).perform()
    browser.wait_until(lambda: get_box_centre_and_width()[1] > 2.5 * width)
    assert get_box_centre_and_width()[0] == pytest.approx(centre, abs=3)
    stage = browser.find('.stage')
    ActionChains(browser.driver, 0).drag_and_drop_by_offset(stage, 50, -30).perform()
    assert get_box_centre_and_width()[0] - centre == pytest.approx((50, -30), abs=3)
    browser.click('[name=Detections]')
    browser.click('[name=next]')
    assert browser.get_texts('#viewer g:not([hidden]) .box') == ['b']
    assert not browser.find('#viewer [data-layer=Detections]').is_displayed()
