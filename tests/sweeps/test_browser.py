"""The report and the MLflow UI as Chromium shows them."""

import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from harness import COMMAND, Launched, free_port, run_here, write_sweep

import doubledip
from doubledip.storage.workspace import Workspace
from doubledip.sweep.sweep import Sweep

pytestmark = pytest.mark.browser

#: The browser may reach nothing but this machine.
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
LAPTOP, PHONE = {"width": 1440, "height": 760}, {"width": 390, "height": 760}
#: The width of an A4 page between its margins.
A4 = {"width": 688, "height": 1000}
FLAT = '''
import doubledip

class Flat(doubledip.Attack):
    """Gives every image the same score."""

    def measure(self, chunk):
        return {"score": 0 * chunk.labels.float()}
'''
SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll("svg text")].map(text => {
    const {a, b} = text.getScreenCTM();
    return parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
}))"""
RIGHTMOST = """Math.max(...[...document.querySelectorAll("body *:not(svg *)")].map(each => {
    const {left, width} = each.getBoundingClientRect();
    return Math.floor(left + Math.max(width, each.scrollWidth));
}))"""


@pytest.fixture(scope="module")
def work(tmp_path_factory, inputs):
    """Two seeds on two datasets, with a proof, a failed row, and an attack that earns a warning."""
    folder, digits = tmp_path_factory.mktemp("browser"), np.load(inputs / "digits.npz")
    shutil.copy(inputs / "digits.npz", folder)
    noise = np.random.default_rng(0).integers(0, 255, digits["images"].shape, np.uint8)
    np.savez(folder / "scans.npz", images=noise, labels=digits["labels"] % 2, groups=np.arange(600) // 2)
    (folder / "flat.py").write_text(FLAT)
    grid = {"dataset": ["digits.npz", "scans.npz"], "size": 200, "seed": [0, 1]}
    grid["defense"] = ["none", {"dp": {"max_asr": 90}}]
    file, home = write_sweep(folder, inputs, grid=grid, max_asr=90, attacks=["flat.py:Flat"]), folder / "home"
    run_here(file, home)
    sweep = json.loads(file.read_text())
    sweep["grid"] = [sweep["grid"], sweep["grid"] | {"dataset": "digits.npz", "seed": 0, "defense": "hamp"}]
    file.write_text(json.dumps(sweep))
    opened = Sweep(file, Workspace(home))
    opened.store.write_json(opened.trials[-1].failure, {"cause": "out of memory"})
    report = doubledip.report(file, home=home, out=folder / "report.html")
    return SimpleNamespace(file=file, home=home, report=report, verdict=doubledip.verdict(file, home=home))


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    assert shutil.which("chromium"), "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield (launched := playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS))
        launched.close()


@pytest.fixture(scope="module")
def link(work):
    """The one that `doubledip ui` prints."""
    command = [*COMMAND, "ui", "--home", work.home, "--port", free_port()]
    with Launched(command, work.home.parent / "ui.log") as ui:
        yield ui.until(lambda: re.search(r"http://127\S+\n", ui.log.read_text()))[0].strip()


@pytest.fixture
def page(browser):
    context = browser.new_context(viewport=LAPTOP)
    context.set_default_timeout(90_000)
    yield context.new_page()
    context.close()


def on_screen(locator, screen):
    box = locator.first.bounding_box()
    return box["x"] + box["width"] <= screen["width"] and box["y"] + box["height"] <= screen["height"]


@pytest.mark.parametrize("screen", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_the_reports_first_screen_gives_the_answer_and_its_plots_can_be_read(work, page, screen):
    page.set_viewport_size(screen)
    page.goto(work.report.as_uri())
    winner = work.verdict["datasets"][0]
    for words in (
        "1 failed",
        "fail on scans.npz",
        f"Release {winner['name']}",
        "Proven: no attack can exceed 90.0%",
        "Each image, not each patient",
        "The whole model, with its weights",
        f"{winner['acc']:.1f}% of new images",
        "Always guessing the commonest class",
    ):
        assert on_screen(page.get_by_text(words), screen), words
    assert page.get_by_text("flat gave every record the same score").first.is_visible()
    assert page.get_by_text("Gives every image the same score.").is_visible()
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate(SMALLEST_TEXT) >= 10 and page.evaluate(RIGHTMOST) <= screen["width"]


def test_on_a4_nothing_is_cut_off_or_folded_away(work, page):
    page.set_viewport_size(A4)
    page.goto(work.report.as_uri())
    hidden = "[...document.querySelectorAll('details table')].filter(each => !each.checkVisibility()).length"
    assert page.evaluate(hidden) > 0
    page.emulate_media(media="print")
    assert page.evaluate(hidden) == 0 and page.evaluate(RIGHTMOST) <= A4["width"]


def test_the_saved_view_shows_figures_and_verdicts_and_links_to_the_chart_and_the_report(work, page, link):
    results = doubledip.results(work.file, home=work.home).dropna(subset="acc")
    page.goto(link)
    page.locator(".ag-row [col-id='tags.`verdict`']").first.wait_for()
    for name in ("metrics.`acc`", "tags.`risk`", "metrics.`asr_proven`", "tags.`verdict`"):
        assert on_screen(page.locator(f".ag-header-cell[col-id='{name}']"), LAPTOP), name

    def column(name):
        cells = (page.locator(f"[row-index='{row}'] [col-id='{name}']") for row in range(len(results)))
        return [cell.inner_text() for cell in cells]

    ordered = results.sort_values("acc", ascending=False)
    assert list(map(float, column("metrics.`acc`"))) == list(ordered["acc"].round(2))
    assert sorted(column("tags.`risk`")) == sorted(f"at least {asr:.1f}" for asr in results["asr_any"])
    assert sorted(column("tags.`verdict`")) == ["fail"] * 4 + ["pass"] * 2 + ["undecided"] * 2
    assert set(column("params.`dataset`")) == {"digits.npz", "scans.npz"}

    chart, report = (
        page.get_by_role("link", name=name, exact=True).get_attribute("href") for name in ("Chart", "Report")
    )
    page.goto(link.partition("#")[0] + chart)
    page.get_by_text("at least: some attacks have not run").wait_for()
    page.wait_for_function(f"document.querySelectorAll('.scatterlayer .point').length == {len(results)}")
    page.goto(link.partition("#")[0] + report)
    page.frame_locator("iframe").get_by_text(f"Release {work.verdict['datasets'][0]['name']}").wait_for()


def test_a_model_that_is_registered_with_the_button_loads(work, page, link, inputs):
    page.goto(link)
    page.locator(".ag-row a", has_text=f"{work.verdict['datasets'][0]['name']}, seed 0").click()
    model = page.get_by_role("link", name=re.compile("^head-only-dp")).first.get_attribute("href")
    page.goto(link.partition("#")[0] + model)
    page.get_by_role("button", name="Register model").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("combobox").click()
    page.get_by_text("Create New Model", exact=True).click()
    dialog.get_by_placeholder("Input a model name").fill("digits")
    with page.expect_response(re.compile("model-versions/create")):
        dialog.get_by_role("button", name="Register").click()
    images = np.load(inputs / "digits.npz")["images"][:50]
    expected = doubledip.predict(work.verdict["datasets"][0]["model"], images, home=work.home)
    assert (doubledip.predict("models:/digits/1", images, home=work.home) == expected).all()
