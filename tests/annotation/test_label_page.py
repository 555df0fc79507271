"""The labeling page, in Chromium."""

import shutil

import pytest
from label_pages import TEN_CLASSES, get_page_url, read_label_cells, write_page

from pcda.apis import label
from pcda.io.label_table import LabelTable, read_labels

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
FLAGS = ["--enable-unsafe-swiftshader", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
MARKUP = "<img src=x onerror=document.title='run'>"
VIEWPORT = {"width": 700, "height": 540}
# Software WebGL dominates the run time, so scans are rendered only if the URL ends in ?webgl.
MOCK_RENDERER_SCRIPT = """
if (location.search !== "?webgl") Object.defineProperty(window, "THREE", {
    configurable: true,
    set(three) {
        class WebGLRenderer { setPixelRatio() {} setSize() {} render() {} }
        Object.defineProperty(window, "THREE", { value: { ...three, WebGLRenderer } });
    },
});
"""


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def shared_page(browser):
    """Return one tab for all tests, because creating a tab takes longer than most tests."""
    context = browser.new_context(viewport=VIEWPORT)
    context.add_init_script(MOCK_RENDERER_SCRIPT)
    return context.new_page()


@pytest.fixture
def page(shared_page):
    """Yield the tab with empty storage. Script errors and network requests fail the test."""
    context, errors = shared_page.context, []
    listeners = {
        "weberror": lambda error: errors.append(error.error),
        "console": lambda message: message.type == "error" and errors.append(message.text),
        "request": lambda r: r.url.startswith(("file:", "data:")) or errors.append(r.url),
    }
    for event, listener in listeners.items():
        context.on(event, listener)
    yield shared_page
    for event, listener in listeners.items():
        context.remove_listener(event, listener)
    for other_page in context.pages[1:]:
        other_page.close()
    shared_page.set_viewport_size(VIEWPORT)
    shared_page.evaluate("localStorage.clear()")
    assert not errors


@pytest.fixture(scope="module")
def shared_table(tmp_path_factory):
    """Return a table of 12 scans and 10 classes, which tests must not modify."""
    return write_page(tmp_path_factory.mktemp("page") / "labels.csv", range(12))


@pytest.fixture
def table(tmp_path):
    return write_page(tmp_path / "run/labels.csv", range(3))


def open_page(page, table):
    page.goto(get_page_url(table))
    return page


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def get_labels(page):
    titles = page.locator("#markers button").evaluate_all("markers => markers.map(m => m.title)")
    return [title.split(": ", 1)[1] for title in titles]


def download_table(page):
    with page.expect_download() as download:
        page.click("#save")
    return download.value


def save_table(page, table):
    download = download_table(page)
    assert download.suggested_filename == table.name
    download.save_as(table)
    press_keys(page, "Escape")


def capture_scan(page):
    return page.evaluate("viewer.renderFrame(), viewer.canvas.toDataURL()")


def dispatch_key(page, key, code, **modifiers):
    page.dispatch_event("body", "keydown", {"key": key, "code": code, **modifiers})


def test_labels_round_trip_through_pcda_label(page, glrv_run, class_directories, tmp_path):
    checkpoint, table = glrv_run / "best.pth", tmp_path / "labels.csv"
    files = label(checkpoint, class_directories[1], 4, 1, table)
    open_page(page, table)
    prediction = page.inner_text(".prediction .name")
    press_keys(page, "q", "u", "s", "3", "z")
    assert get_labels(page) == [prediction, "unknown", "skipped", "open", "open"]
    page.click(".class[value=chair]")
    assert page.is_visible("#validation-note") and not page.locator(".prediction:visible").count()
    press_keys(page, "Space", "q")  # Neither key may assign a label here.
    assert page.inner_text("#position") == "Scan 5 of 5"
    press_keys(page, "2")
    save_table(page, table)
    assert [row[:3] for row in read_labels(table, ["chair", "shelf", "table"])] == [
        (files[0], prediction, False),
        (files[1], "unknown", False),
        (files[3], "chair", False),
        (files[4], "shelf", True),
    ]

    # Two labels change in the browser. A spreadsheet edit overrides the first of them.
    press_keys(page, "ArrowLeft", "3", "ArrowLeft", "ArrowLeft", "3")
    assert get_labels(page)[3:] == ["table", "table"]
    table.write_text(table.read_text().replace("chair,train", "shelf,train"))
    first_label = read_label_cells(table)[0]
    label(checkpoint, class_directories[1], 1, out=table)
    page.reload()
    assert get_labels(page) == [first_label, "unknown", "skipped", "shelf", "table", "open"]
    assert page.is_visible("#overridden") and page.inner_text("#unsaved") == "1 not saved"
    page.once("dialog", lambda dialog: dialog.accept())
    page.click("#discard")
    assert get_labels(page)[4] == "shelf" and not page.inner_text("#unsaved")


def test_identical_files_have_independent_labels(page, glrv_run, class_directories, tmp_path):
    for name in "a.npy", "b.npy":
        shutil.copy(class_directories[1] / "chair/train/chair0.npy", tmp_path / name)
    table = tmp_path / "labels.csv"
    table.write_text("file,label\na.npy,\nb.npy,\n")
    label(glrv_run / "best.pth", tmp_path, 0, out=table)
    press_keys(open_page(page, table), "1", "2")
    save_table(page, table)
    assert read_label_cells(table) == ["chair", "shelf"]


def test_undo_history_persists_across_reload(page, shared_table):
    press_keys(open_page(page, shared_table), *"1234567890")
    page.reload()
    assert page.inner_text("#last-label") == "Scan 10 → table"
    press_keys(page, "z")
    assert page.inner_text("#position") == "Scan 10 of 12"
    assert get_labels(page) == [*TEN_CLASSES[:9], "open", "open", "open"]


@pytest.mark.parametrize("keys", ["2", "23"])
def test_label_deleted_from_table_stays_deleted(page, table, keys):
    press_keys(open_page(page, table), *keys)
    save_table(page, table)
    table.write_text(table.read_text().replace(",bed,", ",,"))
    expected_cells = read_label_cells(table)
    write_page(table)
    page.reload()
    assert page.inner_text("#position") == "Scan 1 of 3" and get_labels(page)[0] == "open"
    save_table(page, table)
    assert read_label_cells(table) == expected_cells and expected_cells[0] == ""
    page.click("#dismiss")
    assert page.is_hidden("#restorable")


def test_labels_of_unmoved_download_are_restorable(page, table):
    press_keys(open_page(page, table), "2", "3")
    download_table(page)
    page.click("#confirm-download")
    assert not page.inner_text("#unsaved")
    press_keys(page, "4")
    for name in "ab":
        write_page(table, [name])
        page.reload()
    assert get_labels(page) == ["open", "open", "cabinet", "open", "open"]
    page.click("#restore")
    assert get_labels(page)[:3] == TEN_CLASSES[1:4] and page.inner_text("#unsaved") == "3 not saved"


@pytest.mark.parametrize("opens_new_tab", [True, False])
def test_outdated_tab_cannot_label_or_save(page, table, opens_new_tab):
    press_keys(open_page(page, table), "2")
    save_table(page, table)
    press_keys(page, "3")
    write_page(table, ["new"])
    downloads = []
    page.on("download", lambda download: downloads.append(download))
    if opens_new_tab:
        open_page(page.context.new_page(), table)
    else:
        page.click("#save")
    expect(page.locator("#outdated")).to_be_visible()
    press_keys(page, "Escape", "4", "Control+s")
    with page.expect_navigation():
        page.click("#reload")
    assert not downloads and get_labels(page) == ["bed", "bookshelf", "open", "open"]


def test_tabs_of_one_page_share_labels(page, shared_table):
    press_keys(open_page(page, shared_table), "1")
    press_keys(open_page(page.context.new_page(), shared_table), "2")
    expect(page.locator("#last-label")).to_have_text("Scan 2 → bed")
    press_keys(page, "ArrowRight", "3")
    assert get_labels(page)[:4] == [*TEN_CLASSES[:3], "open"]


def test_copied_directory_and_recreated_table_start_without_labels(page, table):
    press_keys(open_page(page, table), "1")
    copy = shutil.copytree(table.parent, table.parent.with_name("copy é#1")) / table.name
    assert get_labels(open_page(page, copy)) == ["open"] * 3
    download_table(page)
    assert page.is_visible("#download-unedited") and page.is_hidden("#confirm-download")
    assert page.text_content("#download .directory") == str(copy.parent)
    assert get_labels(open_page(page, table))[0] == "bathtub"
    table.unlink()
    write_page(table, range(3))
    page.reload()
    assert get_labels(page) == ["open"] * 3 and page.is_disabled("#undo")


def test_blocked_download_leaves_labels_unsaved(browser, shared_table):
    page = browser.new_page(viewport=VIEWPORT, accept_downloads=False)
    page.add_init_script(MOCK_RENDERER_SCRIPT)
    press_keys(open_page(page, shared_table), "1")
    assert download_table(page).failure()
    press_keys(page, "Enter")
    assert page.is_hidden("#download") and page.inner_text("#unsaved") == "1 not saved"
    page.close()


def test_saving_works_without_storage(page, table):
    open_page(page, table).evaluate("() => { Storage.prototype.setItem = null }")
    press_keys(page, "1", "2", "z", "3")
    assert page.is_visible("#no-storage")
    save_table(page, table)
    assert read_label_cells(table) == ["bathtub", "bookshelf", ""]
    page.evaluate("store.confirmDownload()")  # Avoids the beforeunload prompt.


def test_double_click_and_held_key_assign_one_label(page, shared_table):
    open_page(page, shared_table).dblclick(".class[value=bed]", delay=200)
    page.eval_on_selector(".class[value=sofa]", "button => { button.click(); button.click() }")
    page.focus(".class[value=lamp]")
    for key in "Enter", "5":
        page.keyboard.down(key)
        expect(page.locator("[aria-disabled]")).to_have_count(0)
        page.keyboard.down(key)  # Further `down` events have `repeat` set.
        page.keyboard.up(key)
    assert get_labels(page) == ["bed", "sofa", "lamp", "chair", *["open"] * 8]


def test_extra_keys_after_last_scan_change_nothing(page, table):
    press_keys(open_page(page, table), "1", "2", "3", "4", "q", "u", "s")
    assert page.is_visible("#finished") and page.inner_text("#last-label") == "Scan 3 → bookshelf"
    page.reload()
    press_keys(page, "4")
    assert get_labels(page) == TEN_CLASSES[:3]
    press_keys(page, "z", "5")
    assert get_labels(page)[2] == "chair"


@pytest.mark.slow
def test_scan_and_ten_classes_stay_visible_at_all_window_sizes(page, shared_table):
    open_page(page, shared_table)
    for width, height in (1366, 650), (800, 600), (600, 700), (360, 640), (740, 360):
        page.set_viewport_size({"width": width, "height": height})
        page.click("#unknown")
        visible_fractions = page.evaluate(
            """() => new Promise((resolve) => {
                const observer = new IntersectionObserver((entries) =>
                    resolve(entries.map((entry) => entry.intersectionRatio)));
                const selector = "#scan, #save, #undo, #last-label, .class .name";
                document.querySelectorAll(selector).forEach((element) => observer.observe(element));
            })"""
        )
        assert visible_fractions == pytest.approx([1] * 14, abs=0.01), (width, height)
        scan, example = (page.locator(name).bounding_box() for name in ("#scan", "#comparison"))
        assert scan["x"] + scan["width"] <= example["x"] + 0.5
        assert min(scan["width"], scan["height"]) > 0.25 * min(width, height)


@pytest.mark.slow
def test_pointer_and_keys_rotate_and_zoom_the_scan(page, shared_table):
    page.goto(f"{get_page_url(shared_table)}?webgl")
    images = [capture_scan(page)]
    for key in "Shift+ArrowLeft", "Shift+ArrowUp", "+":
        press_keys(page, key)
        images.append(capture_scan(page))
    assert page.evaluate("viewer.camera.position.length()") < 4.6
    press_keys(page, "r")
    assert capture_scan(page) == images[0]
    page.mouse.move(100, 200)
    page.mouse.down()
    page.mouse.move(180, 220)
    page.mouse.up()
    images.append(capture_scan(page))
    page.mouse.wheel(0, -500)
    page.wait_for_function("() => viewer.camera.position.length() < 4.6")
    assert len({*images, capture_scan(page)}) == 6 and set(get_labels(page)) == {"open"}


def test_shortcuts_work_in_other_keyboard_layouts(page, shared_table):
    open_page(page, shared_table)
    russian = [("ц", "KeyW"), ("г", "KeyU"), ("ы", "KeyS"), ("у", "KeyE"), ("я", "KeyZ")]  # noqa: RUF001
    azerty = [("q", "KeyA"), ("-", "Digit6")]
    hebrew = [("/", "KeyQ")]
    for key, code in russian + azerty + hebrew:
        dispatch_key(page, key, code)
    assert get_labels(page)[:7] == "bed unknown skipped bathtub lamp bathtub open".split()  # noqa: SIM905
    dispatch_key(page, ".", "Slash")
    expect(page.locator("#search")).to_be_focused()
    with page.expect_download():
        page.dispatch_event("#search", "keydown", {"key": "ы", "code": "KeyS", "ctrlKey": True})


def test_markup_stays_text_and_unknown_columns_are_preserved(page, tmp_path):
    classes = [MARKUP, "</script><!--", '=1+1;"é"', "__proto__", *(f"kind {n}" for n in range(96))]
    path = tmp_path / "a&amp;b.csv"
    (tmp_path / f"{MARKUP}.ply").touch()
    path.write_text(f'file;label;note;hash\ngone.ply;;"a;\n""b""";007\n{MARKUP}.ply;;" c";1e5\n')
    original = LabelTable.read(path)
    open_page(page, write_page(path, ["=b", "c", "d"], classes))
    assert page.inner_text("#file") == f"{MARKUP}.ply" and page.inner_text(".class .name") == MARKUP
    press_keys(page, "3", "4", "/")
    page.keyboard.type("KIND 9")
    assert page.locator(".class:visible").count() == 7
    press_keys(page, "Enter", "2")
    save_table(page, path)
    expected_labels = [classes[2], classes[3], "kind 9", classes[1]]
    assert [row.label for row in read_labels(path, classes)] == expected_labels
    saved = LabelTable.read(path)
    assert saved.columns == original.columns and saved.lines[0] == original.lines[0]
    assert saved.lines[1].cells[1].startswith("'=")
    assert page.title().startswith("a&amp;b.csv") and not page.locator("img").count()
