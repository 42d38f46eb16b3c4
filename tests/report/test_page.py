"""The page, in a real browser."""

import shutil

from playwright.sync_api import expect, sync_playwright

from tests.extras import needs_program

SOFTWARE_3D = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
CAMERA = "scene => scene._fullLayout.scene._scene.getCamera().eye"


@needs_program("chromium")
def test_it_opens_offline_without_errors_and_its_events_can_be_explored(swept, tmp_path):
    alone = shutil.copy(swept / "report.html", tmp_path)
    errors, requests = [], []
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=SOFTWARE_3D)
        page = browser.new_page(offline=True)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(f"file://{alone}")
        expect(page.locator(".findings")).to_contain_text("4 methods in 7 runs")
        widths = page.locator("img").evaluate_all("all => all.map(each => each.naturalWidth)")
        assert len(widths) == 11
        assert min(widths) > 500

        scene = page.locator(".scene")
        scene.scroll_into_view_if_needed()
        expect(page.locator(".facts")).to_contain_text("small.h5, entry", timeout=60_000)
        page.select_option("[name=method]", label="MC dropout")
        page.select_option("[name=event]", index=4)
        entry = page.locator("[name=event] option:checked").inner_text().removeprefix("Uncertain: ")
        expect(page.locator(".facts")).to_contain_text(f"{entry}:")
        page.select_option("[name=colour]", "entropy")
        expect(scene).to_contain_text("Entropy (nats)")
        assert "p(proton) = " in scene.evaluate("scene => scene.data[0].text[0]")

        page.select_option("[name=event]", index=6)
        page.select_option("[name=colour]", "novelty_p")
        expect(scene).to_contain_text("novelty p")
        assert "novelty p-value: " in scene.evaluate("scene => scene.data[0].text[0]")

        before, box = scene.evaluate(CAMERA), scene.bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(x + 100, y, steps=4)
        page.mouse.up()
        page.wait_for_function(
            f"before => Math.abs(({CAMERA})(document.querySelector('.scene')).x - before) > 0.1",
            arg=before["x"],
        )
        browser.close()
    assert not errors
    fetched = [url for url in requests if not url.startswith(("data:", "blob:"))]
    assert fetched == [f"file://{alone}"]
    assert (swept / "report.html").stat().st_size < 20e6
