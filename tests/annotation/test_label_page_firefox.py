"""The labeling page in Firefox, whose origin rules for local files differ from Chromium's.

These tests require Firefox and geckodriver on the PATH, and the `selenium` package. On Linux,
WebGL also requires a display, which `xvfb-run` provides.
"""

import shutil

import pytest
from label_pages import TEN_CLASSES, get_page_url, read_label_cells, write_page

FIREFOX = shutil.which("firefox") or shutil.which("firefox-esr")
GECKODRIVER = shutil.which("geckodriver")
if not (FIREFOX and GECKODRIVER):
    pytest.skip("Firefox or geckodriver is not installed", allow_module_level=True)
webdriver = pytest.importorskip("selenium.webdriver")
WebDriverWait = pytest.importorskip("selenium.webdriver.support.wait").WebDriverWait
TIMEOUT_SECONDS = 30


@pytest.fixture(scope="module")
def download_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def driver(download_directory):
    options = webdriver.FirefoxOptions()
    options.binary_location = FIREFOX
    options.add_argument("-headless")
    for name, value in {
        "browser.download.folderList": 2,  # Selects browser.download.dir.
        "browser.download.dir": str(download_directory),
        "browser.download.alwaysOpenPanel": False,
        "network.dns.disabled": True,
        "security.fileuri.strict_origin_policy": True,  # The default, which geckodriver disables.
        "webgl.force-enabled": True,
    }.items():
        options.set_preference(name, value)
    with webdriver.Firefox(options, webdriver.FirefoxService(GECKODRIVER)) as driver:
        driver.set_window_size(1366, 740)
        yield driver


@pytest.fixture
def table(driver, tmp_path):
    """Return a table of four scans, whose page is open."""
    table = write_page(tmp_path / "run/labels.csv", range(4))
    driver.get(get_page_url(table))
    if find_element(driver, "#no-webgl").is_displayed():
        pytest.skip("WebGL is unavailable in headless Firefox")
    return table


def find_element(driver, selector):
    return driver.find_element("css selector", selector)


def wait_until(driver, condition):
    WebDriverWait(driver, TIMEOUT_SECONDS, poll_frequency=0.1).until(lambda _: condition())


def press_keys(driver, keys):
    webdriver.ActionChains(driver).send_keys(keys).perform()


def get_labels(driver):
    markers = driver.find_elements("css selector", "#markers button")
    return [marker.get_attribute("title").split(": ", 1)[1] for marker in markers]


def save_table(driver, download_directory, table):
    find_element(driver, "#save").click()
    download = download_directory / table.name
    wait_until(driver, lambda: download.exists() and download.stat().st_size)
    download.replace(table)
    find_element(driver, "#confirm-download").click()


def test_label_reload_undo_save_and_delete_label(driver, download_directory, table):
    webdriver.ActionChains(driver).double_click(find_element(driver, ".class")).perform()
    press_keys(driver, "2345")
    driver.refresh()
    assert get_labels(driver) == TEN_CLASSES[:4]
    press_keys(driver, "z")
    assert find_element(driver, "#position").text == "Scan 4 of 4"
    save_table(driver, download_directory, table)
    assert read_label_cells(table) == [*TEN_CLASSES[:3], ""]
    assert not find_element(driver, "#unsaved").text

    table.write_text(table.read_text().replace(",bed,", ",,"))
    write_page(table)
    driver.refresh()
    assert get_labels(driver) == ["bathtub", "open", "bookshelf", "open"]


def test_outdated_page_cannot_save(driver, download_directory, table):
    press_keys(driver, "1")
    write_page(table, ["new"])
    find_element(driver, "#save").click()
    wait_until(driver, find_element(driver, "#outdated").is_displayed)
    driver.refresh()
    assert get_labels(driver) == ["bathtub", *["open"] * 4]
    assert not list(download_directory.iterdir())


def test_copied_directory_and_recreated_table_start_without_labels(driver, table):
    press_keys(driver, "1")
    copy = shutil.copytree(table.parent, table.parent.with_name("copy")) / table.name
    driver.get(get_page_url(copy))
    assert get_labels(driver) == ["open"] * 4
    table.unlink()
    driver.get(get_page_url(write_page(table, range(4))))
    assert get_labels(driver) == ["open"] * 4


def test_ten_classes_fit_without_scrolling(driver, table):
    script = "return arguments[0].scrollHeight - arguments[0].clientHeight"
    for selector in "html", "aside", "#classes":
        assert driver.execute_script(script, find_element(driver, selector)) == 0
