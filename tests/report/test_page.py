"""The page, in a real browser."""

import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from lightning_uq.report.page.questions import QUESTIONS
from lightning_uq.runtime.files import read_json
from tests.extras import needs_program
from tests.factories import read_predictions
from tests.report.synthetic import records

pytestmark = needs_program("chromium")

SOFTWARE_3D = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
EYE = "document.querySelector('.scene')._fullLayout.scene._scene.getCamera().eye"
DISTANCE = f"Math.hypot(...Object.values({EYE}))"
DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 800}
CLASSES = ["photon", "electron", "muon", "pion", "proton"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=SOFTWARE_3D)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def alone(swept, tmp_path_factory):
    """The page as it arrives by mail."""
    return shutil.copy(swept / "report.html", tmp_path_factory.mktemp("mail"))


@contextmanager
def opened(browser, path, viewport=DESKTOP):
    """A page that must then have made no error, no request and no other window."""
    errors, requests = [], []
    page = browser.new_page(offline=True, viewport=viewport)
    page.set_default_timeout(90_000)
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("popup", lambda window: errors.append(window.url))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"file://{path}")
    yield page
    page.close()
    assert not errors
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [f"file://{path}"]


def scene_of(page):
    scene = page.locator(".scene")
    scene.evaluate("scene => scene.scrollIntoView({block: 'center'})")
    expect(page.locator(".facts")).to_contain_text("small.h5, entry", timeout=90_000)
    return scene


@pytest.mark.slow
def test_it_advises_explains_and_gives_its_files_alone(browser, swept, alone):
    assert (swept / "report.html").stat().st_size < 20e6
    with opened(browser, alone) as page:
        (advised,) = records(swept, "choice", is_advised="True")
        advice = page.locator("[data-question=method]")
        expect(advice).to_be_in_viewport(ratio=1)
        expect(advice).to_contain_text(f"Use {advised['title']}")
        expect(advice).to_contain_text("to train, and")
        expect(page.locator(".findings")).to_contain_text("4 methods in 7 runs")
        expect(page.locator("[data-question=detector] code")).to_contain_text("lightning-uq scan")
        assert page.locator("h2").all_inner_texts() == [each.title for each in QUESTIONS]

        assert page.evaluate("document.body.scrollHeight") < 6000
        confusion = page.get_by_alt_text("Confusion matrices")
        expect(confusion).to_be_hidden()
        page.locator("nav").get_by_text("Where does it fail?").click()
        page.locator("nav").get_by_text("Confusion matrices").click()
        expect(confusion).to_be_in_viewport()
        expect(page.locator("nav").get_by_text("Summary")).to_be_in_viewport()

        page.click("#unfold")
        expect(page.locator(".sideways.needed")).to_have_count(0)
        expect(page.locator("#mpv-table1 th", has_text="ACE")).to_contain_text("lower is better")
        expect(page.locator("#mpv-table-table1 .terms")).to_contain_text("The share of particles")
        (gap,) = records(swept, "differences", method="edl_mll", metric="nll")
        cell = page.locator("#mpv-differences tr", has_text="EDL-MLL").locator("td").nth(7)
        expect(cell).to_contain_text(f"± {float(gap['error_with_seeds']):.3f}")
        expect(cell).to_contain_text(f"chance: ±{float(gap['chance_high']):.3f}")
        words = page.locator("main").inner_text().lower().replace(".", " ").split()
        assert "items" not in words
        widths = page.locator("img").evaluate_all("all => all.map(each => each.naturalWidth)")
        assert len(widths) == len(list(swept.glob("report/mpv/*.png")))
        assert min(widths) > 500

        links = page.locator("a").evaluate_all("all => all.map(a => a.getAttribute('href')[0])")
        assert set(links) == {"#", "d"}  # an anchor, or data
        names = page.locator("[download]").evaluate_all("all => all.map(a => a.download)")
        assert set(names) == {f"mpv-{path.name}" for path in swept.glob("report/mpv/*")}
        for name in ("table1.csv", "table1.tex", "reliability.png", "reliability.pdf"):
            with page.expect_download() as started:
                page.click(f"[download='mpv-{name}']")
            assert started.value.path().read_bytes() == (swept / "report/mpv" / name).read_bytes()


def test_mistakes_are_marked_and_ranked_in_3d_and_the_event_stays(browser, swept, alone):
    with opened(browser, alone) as page:
        scene = scene_of(page)
        page.select_option("[name=event]", index=1)
        facts = page.locator(".facts").inner_text()
        entry = int(facts.split("entry ")[1].split(":")[0])
        for title, run in (("EDL-MLL", "edl_mll-seed0"), ("Naive ensemble", "naive_ensemble")):
            page.select_option("[name=method]", label=title)
            assert page.locator(".facts").inner_text() == facts
            (folder,) = swept.glob(f"mpv-{run}-*")
            rows = read_predictions(folder / "predictions.h5")
            label, answer = rows["label"], rows["predicted"]
            wrong = np.flatnonzero((rows["event"] == entry) & (label >= 0) & (label != answer))
            wrong = wrong[rows["probs"][wrong, label[wrong]].round(3).argsort(kind="stable")]
            limit = read_json(folder / "summary.json")["confident_entropy"]
            listed = page.locator(".mistakes li").all_inner_texts()
            assert len(listed) == len(wrong) > 0
            for text, row in zip(listed, wrong, strict=True):
                assert text.startswith(f"{CLASSES[label[row]]} taken for {CLASSES[answer[row]]}")
                assert ("Confident" in text) == (rows["entropy"][row] < limit)
            assert scene.evaluate("s => s.layout.scene.annotations.length") == len(wrong)
            assert scene.evaluate("s => s.data[0].name") == "wrong"

        page.select_option("[name=colour]", "entropy")
        expect(scene).to_contain_text("Entropy (nats)")
        assert "p(proton) = " in scene.evaluate("scene => scene.data[0].text[0]")
        novel = page.locator("[label='Most novel'] option").first.get_attribute("value")
        page.select_option("[name=event]", novel)
        page.select_option("[name=colour]", "novelty_p")
        expect(scene).to_contain_text("novelty p")

        scene.hover()
        expect(page.locator(".modebar-btn")).to_have_count(0)
        before = page.evaluate(DISTANCE)
        page.mouse.wheel(0, -300)
        page.wait_for_function(f"before => {DISTANCE} < 0.97 * before", arg=before)
        page.select_option("[name=method]", label="MC dropout")
        assert page.evaluate(DISTANCE) < 0.97 * before
        page.click("[name=reset]")
        page.wait_for_function(f"before => Math.abs({DISTANCE} - before) < 0.01", arg=before)


def test_the_browser_refuses_to_send_anything(browser, alone):
    """Even a `data:` URL, which needs no network, is refused."""
    page = browser.new_page(offline=True)
    page.goto(f"file://{alone}", timeout=90_000)
    assert page.evaluate("fetch('data:,').then(() => 'sent', () => 'refused')") == "refused"
    policy = page.locator("[http-equiv=Content-Security-Policy]").get_attribute("content")
    sources = {word for rule in policy.split(";") for word in rule.split()[1:]}
    assert sources == {"'none'", "'unsafe-inline'", "'unsafe-eval'", "data:", "blob:"}
    assert "form-action 'none'" in policy
    page.close()


@pytest.mark.slow
def test_it_can_be_read_on_a_phone(browser, alone):
    with opened(browser, alone, PHONE) as page:
        expect(page.locator("[data-question=method]")).to_be_in_viewport(ratio=1)
        page.locator("#mpv-table1").scroll_into_view_if_needed()
        page.locator("#mpv-table1").evaluate("table => table.parentNode.scrollLeft = 1000")
        for cell in ("td:first-child", "td:last-child"):
            expect(page.locator(f"#mpv-table1 {cell}").first).to_be_in_viewport(ratio=0.95)
        expect(page.locator("nav").get_by_text("Selection", exact=True)).to_be_in_viewport(ratio=1)
        panels = page.locator("#mpv-figure-reliability canvas")
        expect(panels).to_have_count(2 + 4)  # and the legend's entries
        for panel in panels.all():
            box = panel.bounding_box()
            assert box["x"] + box["width"] <= PHONE["width"]
            # The figures' text is 9 points, at 200 dots an inch.
            assert 9 / 72 * 200 * box["width"] / int(panel.get_attribute("width")) >= 9.5
        expect(scene_of(page).locator("canvas").last).to_be_in_viewport(ratio=0.99)
        before = page.evaluate(DISTANCE)
        page.click("[name=in]")
        page.wait_for_function(f"before => {DISTANCE} < 0.8 * before", arg=before)
        page.click("#unfold")
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
