"""The page at /, in Chromium."""
# ruff: noqa: F811

import re
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from playwright.sync_api import expect

from sfumato.pipeline import Cover, Mode, Output
from sfumato.pipeline.results import Reason
from tests.browser import PHONE, browser, page, scrolls_sideways  # noqa: F401
from tests.server.rig import rig
from tests.server.toys import PATIENCE_S, ToyEngine, eventually, file_of, picture
from tests.server.web import ANY_PORT

pytestmark = pytest.mark.slow
MARKUP = '<img src=x onerror="alert(1)">' + "long" * 40 + ".png"
DROP = """bytes => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], "dropped.png"));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


@pytest.fixture
def toy(page):
    with rig(ToyEngine(secret=b"s", faults={5: Reason.TOO_TURNED}), **ANY_PORT) as running:
        visit(page, running)
        expect(page.get_by_text("bundle toy")).to_be_visible()
        yield running


def visit(page, toy):
    page.goto(f"http://{toy.server.http_address}/")


def choose(page, content, name="photo.png"):
    file = file_of(picture(content, 60, 80)) if isinstance(content, int) else content
    page.locator("[type=file]").set_input_files({"name": name, "mimeType": "", "buffer": file})


def test_a_dropped_photo_is_shown_before_and_after_with_nothing_from_elsewhere(page, toy):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.reload()
    page.evaluate(DROP, list(file_of(picture(4, 60, 80))))
    expect(page.get_by_alt_text("The protected frame")).to_have_js_property("naturalWidth", 80)
    expect(page.get_by_alt_text("The original")).to_be_visible()
    expect(page.get_by_role("listitem")).to_have_text("protected quality 0.75")
    expect(page.locator("#timings dt")).to_have_text(["decode", "queue", "toy", "encode"])
    choose(page, 5)
    expect(page.get_by_role("listitem")).to_have_text("masked turned too far")
    assert all(toy.server.http_address in url for url in urls if not url.startswith("data:"))


def test_the_keyboard_alone_chooses_a_photo_and_every_option(page, toy):
    with page.expect_file_chooser():
        page.get_by_role("button", name="Choose a photo").focus()
        page.keyboard.press("Enter")
    choose(page, 4)
    expect(page.get_by_role("radio", name="Face only")).to_be_hidden()
    for key in ("Tab", "Tab", "ArrowRight", "Tab", "Tab", "ArrowRight", "Tab", "Tab"):
        page.keyboard.press(key)
    page.keyboard.type("clé ☃\n")
    options = eventually(
        lambda: (job := toy.engine.last_job) and job.options.key == "clé ☃".encode() and job.options
    )
    assert (options.mode, options.cover) == (Mode.PSEUDONYM, Cover.FACE)
    page.get_by_role("radio", name="Crops").check()
    expect(page.get_by_alt_text("Face 1, protected")).to_be_visible()
    options = toy.engine.last_job.options
    assert (options.output, options.cover) == (Output.CROPS, Cover.HEAD)


def test_a_bad_file_takes_the_last_result_away_and_its_name_stays_text_on_a_phone(page, toy):
    page.set_viewport_size(PHONE)
    choose(page, 4, MARKUP)
    expect(page.get_by_alt_text("The protected frame")).to_be_in_viewport()
    assert not scrolls_sideways(page)
    choose(page, b"<script>alert(1)</script>", MARKUP)
    expect(page.get_by_role("alert")).to_contain_text("Not an image")
    expect(page.get_by_text(MARKUP)).to_be_visible()
    expect(page.locator("img")).to_have_count(0)
    choose(page, 4)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_the_webcam_keeps_one_look_and_stops_when_the_server_goes(page, toy):
    (webcam := page.get_by_role("button", name="Webcam")).click()
    expect(page.get_by_alt_text("The protected frame")).to_have_js_property("naturalWidth", 640)
    eventually(lambda: len(toy.engine.batches) > 3)
    assert toy.engine.last_job.options.subject_id
    toy.stop()
    expect(page.get_by_role("alert")).to_contain_text("The server")
    expect(webcam).to_have_attribute("aria-pressed", "false")


def test_a_token_is_asked_for_and_only_its_tenants_modes_are_offered(page):
    with rig(tokens=("acme: right", "policy acme modes=pseudonym"), **ANY_PORT) as toy:
        visit(page, toy)
        expect(page.get_by_label("Token")).to_be_focused()
        page.keyboard.type("wrong\n")
        expect(page.get_by_role("alert")).to_have_text("The bearer token is wrong.")
        choose(page, 4)
        expect(page.get_by_text("There is no result")).to_be_visible()
        page.keyboard.type("right\n")
        expect(page.get_by_alt_text("The protected frame")).to_be_visible()
        expect(page.get_by_role("radio", name="Identity")).to_be_disabled()
        assert "right" not in page.url


def test_the_demo_opens_on_a_face_that_matches_its_owner_unless_it_is_a_pseudonym(
    page, monkeypatch
):
    def scores():
        expect(page.get_by_text("by the bundle's own encoder")).to_be_visible()
        return np.array(page.locator("#similarity dd:not(.bar)").all_inner_texts(), float)

    monkeypatch.setenv("BROWSER", "echo opened %s")
    command = [sys.executable, "-m", "sfumato.cli", "demo", "--web", "--backend=cpu"]
    # A run in a shell's background hands on an ignored SIGINT.
    heeds = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=heeds) as demo:
        try:
            page.goto(next(m[1] for line in demo.stdout if (m := re.match("opened (.+)", line))))
            scores()
            page.get_by_label("Key").fill("a key that is not random")
            page.keyboard.press("Enter")
            own, stranger = scores()
            assert own > stranger + 0.2
            page.get_by_role("radio", name="Pseudonym").check()
            assert scores()[0] < own - 0.2
            demo.send_signal(signal.SIGINT)
            assert demo.wait(PATIENCE_S) == 0
        finally:
            demo.kill()
