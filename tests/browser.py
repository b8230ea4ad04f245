"""One headless Chromium for all page tests."""

import base64
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.support.ui import WebDriverWait

BROWSER_FLAGS = (
    'headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync '
    'disable-component-update'
)
DESKTOP_WIDTH, TABLET_WIDTH = 1366, 768
# Numbers that wrap within a table cell, and whether the page scrolls sideways.
LAYOUT_SCRIPT = """
const isWrapped = (cell) => {
  const range = document.createRange();
  range.selectNodeContents(cell);
  return new Set([...range.getClientRects()].map((rectangle) => rectangle.top)).size > 1;
};
const isNumber = (cell) => /^[0-9.,%]+$/.test(cell.innerText);
const cells = [...document.querySelectorAll('td, th')].filter(isNumber);
const {scrollWidth, clientWidth} = document.documentElement;
return [cells.filter(isWrapped).map((cell) => cell.innerText), scrollWidth > clientWidth];
"""


class Browser:
    """A Selenium driver with shortcuts that take CSS selectors."""

    def __init__(self, driver):
        self.driver = driver
        self.run_script = driver.execute_script

    def open(self, address):
        self.driver.get(address.as_uri() if isinstance(address, os.PathLike) else str(address))

    def set_width(self, width, height=900):
        metrics = dict(width=width, height=height, deviceScaleFactor=1, mobile=False)
        self.driver.execute_cdp_cmd('Emulation.setDeviceMetricsOverride', metrics)

    def find(self, selector):
        return self.driver.find_element('css selector', selector)

    def click(self, selector):
        self.find(selector).click()

    def get_texts(self, selector):
        """Return the text of each displayed element."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter((x) => x.checkVisibility()).map((x) => x.innerText ?? x.textContent)"""
        return [text.replace('\xa0', ' ') for text in self.run_script(script, selector)]

    def get_text(self, selector='body'):
        return '\n'.join(self.get_texts(selector))

    def select_option(self, name, value):
        options = self.driver.find_elements('css selector', f'select[name="{name}"] option')
        next(x for x in options if x.get_dom_attribute('value') == value).click()

    def wait_until(self, condition):
        WebDriverWait(self.driver, 20, 0.05).until(lambda _: condition())

    def wait_for_text(self, text, selector='body'):
        self.wait_until(lambda: text in self.get_text(selector))

    def print_pdf(self):
        """Print with the default settings, which omit backgrounds."""
        return base64.b64decode(self.driver.execute_cdp_cmd('Page.printToPDF', {})['data'])

    def check_layout(self):
        for width in (TABLET_WIDTH, DESKTOP_WIDTH):
            self.set_width(width)
            assert self.run_script(LAYOUT_SCRIPT) == [[], False], width

    def get_script_errors(self):
        """Return uncaught exceptions and security policy violations since the last call."""
        entries = self.driver.get_log('browser')
        return [
            x['message'] for x in entries if x['level'] == 'SEVERE' and x['source'] != 'network'
        ]


def start_chromium(profile_directory):
    program, driver = shutil.which('chromium'), shutil.which('chromedriver')
    if not (program and driver):
        pytest.skip('needs chromium and chromedriver on the PATH')
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = [*BROWSER_FLAGS.split(), f'user-data-dir={profile_directory}']
    for flag in flags + ['no-sandbox'] * (hasattr(os, 'geteuid') and os.geteuid() == 0):
        options.add_argument(f'--{flag}')
    options.set_capability('goog:loggingPrefs', dict(browser='ALL'))
    return webdriver.Chrome(options, webdriver.ChromeService(driver))
