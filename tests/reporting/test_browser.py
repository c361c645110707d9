"""The report in headless Chromium."""

import json
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

pytestmark = pytest.mark.engines
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage"
)


@pytest.fixture
def browser(tmp_path):
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not program or not driver:
        pytest.skip("needs chromium and chromedriver on PATH; on Debian: apt-get install chromium chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * is_root]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as running:
        yield running


def test_the_report_works_offline_and_keeps_labels_as_text(browser, awkward, tmp_path):
    page = tmp_path / "report.html"
    awkward.report(page)
    browser.get(page.as_uri())
    grid = browser.find_element(By.CSS_SELECTOR, ".effect .grid")
    headings = {heading.text: heading for heading in grid.find_elements(By.TAG_NAME, "th")}

    def column(title):
        cells = grid.find_elements(By.CSS_SELECTOR, f"tr:not([hidden]) td:nth-child({list(headings).index(title) + 1})")
        return [cell.get_property("textContent") for cell in cells]

    assert column("<i>g") == [label.replace("\x07", "\\x07") for label in awkward["p"]["<i>g"].values]
    assert browser.execute_script("return [window.ran, document.scripts.length]") == [None, 1]
    assert not browser.find_elements(By.CSS_SELECTOR, "i, u, td img")
    assert browser.execute_script("return [...document.images].map(image => image.naturalWidth > 0)") == [True] * 11

    sizes = dict(zip(column("<i>g"), column("size"), strict=True))
    headings["size"].click()
    assert column("size") == ["12", "25", "30", "45", "66", "90", "110", "150", "200"]
    headings["size"].click()
    assert column("size") == ["200", "150", "110", "90", "66", "45", "30", "25", "12"]
    assert dict(zip(column("<i>g"), column("size"), strict=True)) == sizes
    grid.find_element(By.TAG_NAME, "input").send_keys("ROYAL")
    assert column("size") == ["110", "66"]

    phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    assert browser.execute_script("return document.getElementById('answer').getBoundingClientRect().bottom") < 740

    browser.print_page()
    assert browser.execute_script("return document.querySelectorAll('details:not([open])').length") == 0

    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    requests = [event["params"] for event in events if event["method"] == "Network.requestWillBeSent"]
    urls = {request["request"]["url"] for request in requests if request["documentURL"] == page.as_uri()}
    assert {url for url in urls if not url.startswith("data:")} == {page.as_uri()}
