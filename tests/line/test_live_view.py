import socket

from selenium.webdriver import ActionChains, Keys

from tests.blobs import PIT, SCRATCH

TOKEN = 'a-secret-for-this-test'


def count_elements(browser, selector):
    return browser.run_script('return document.querySelectorAll(arguments[0]).length', selector)


def test_live_view_follows_coils_across_a_restart(line, browser, tmp_path, monkeypatch):
    with socket.create_server(('127.0.0.1', 0)) as listener:
        port = listener.getsockname()[1]
    line.start_line('mm_per_pixel = 2', port=port)
    browser.open(line.url)
    browser.wait_for_text('No coil is running')

    line.change_coil('<b>A')
    line.write_frames([0], (SCRATCH, 60, 60, 64, 90), cameras=['top'])
    line.write_frames([0], cameras=['bottom'])
    line.write_frames(range(1, 4))
    browser.wait_for_text('Coil <b>A: REVIEW', 'h1')
    browser.wait_for_text('top running 0.80 m', '#cameras')
    browser.wait_until(lambda: count_elements(browser, '#cameras image, #map .mark') == 3)
    assert 'any defect' in browser.get_text('#alarms')
    line.write_frames([4], (PIT, 20, 20, 40, 40))
    assert list(line.finish_coils()) == ['<b>A']
    browser.wait_until(lambda: count_elements(browser, '#map .mark') == 3)
    browser.check_layout()

    line.stop_line()
    browser.wait_for_text('The server does not respond')
    monkeypatch.setenv('MMDEFECT_TOKEN', TOKEN)
    line.start_line('mm_per_pixel = 2', port=port).client.headers['Authorization'] = (
        f'Bearer {TOKEN}'
    )
    line.change_coil('B')
    browser.wait_for_text('Enter the value of MMDEFECT_TOKEN')
    browser.find('#token').send_keys(TOKEN, Keys.ENTER)
    browser.wait_for_text('Map of coil B')
    assert browser.find('#answer').get_dom_attribute('class').split() == ['answer']
    assert 'any defect' in browser.get_text('#alarms') and not count_elements(browser, '.mark')
    browser.click('#coils tr:last-child button')
    browser.wait_for_text('Map of coil <b>A')
    ActionChains(browser.driver, 0).click(browser.find('#map .mark')).perform()
    assert 'camera top' in browser.get_text('#selection')
    browser.click('#coils a')
    browser.wait_until(lambda: any(tmp_path.glob('*A.html')))
