"""The wall in a browser, with RTSP cameras behind a media server."""

import re
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import expect

from sfumato.benchmarks.edge.site import Camera, free_port
from sfumato.server import local_server
from tests.browser import PHONE, browser, page, scrolls_sideways  # noqa: F401
from tests.clients.edge.sites import MjpegCamera, frames_of, running, scene, with_noise
from tests.clients.relay import Relay
from tests.media.clips import encode
from tests.server.toys import ToyEngine, eventually, picture

# ruff: noqa: F811
pytestmark = pytest.mark.slow
TOKEN = "a-long-enough-token-for-tests"
# A camera's name cannot hold angle brackets or double quotes, but a path in a cause can.
NAME = "&lt;b&gt; ' onerror='alert(1) %2e#${x}"
MARKUP = "<img src=x onerror=alert(1)>"
GREY_LEVEL = """image => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d");
    pen.drawImage(image, 0, 0, 1, 1);
    return pen.getImageData(0, 0, 1, 1).data[1];
}"""


@pytest.fixture(autouse=True)
def quick_to_stop(monkeypatch):
    monkeypatch.setattr("sfumato.clients.edge.agent._DRAIN_S", 0.1)


def tile(page, name):
    return page.locator(".camera").filter(has=page.get_by_role("heading", name=name, exact=True))


def test_each_camera_shows_its_state_and_only_protected_pictures(page, server, start_media_server):
    media, port = start_media_server(), free_port()
    images = with_noise(scene() // 3, 20, 2)
    clip = encode(Path("in.mkv"), "libx264", images, max_b_frames=0, gop_size=10)
    with ExitStack() as stack, ExitStack() as lobby_camera:
        lobby_camera.enter_context(Camera(clip, media.url("lobby")))
        stack.enter_context(Camera(clip, media.url("yard")))
        sessions = stack.enter_context(
            running(f"""
                server.address = "{server}"
                agent.http = "127.0.0.1:{port}"
                defaults = {{fps = 5, live = false}}
                camera = [
                    {{name = "lobby", source = "{media.url("lobby")}"}},
                    {{name = "yard", source = "{media.url("yard")}", mode = "gender"}},
                ]
            """)
        )
        eventually(lambda: frames_of(sessions["yard"]))
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(f"http://127.0.0.1:{port}/")
        lobby, yard = tile(page, "lobby"), tile(page, "yard")
        expect(page.get_by_role("status")).to_have_text("2 cameras, no faults")
        expect(lobby.locator("img")).to_be_visible()
        assert lobby.locator("img").evaluate(GREY_LEVEL) > 180  # the toy engine inverts
        shown = lobby.locator("img").get_attribute("src")
        expect(lobby.locator("img")).not_to_have_attribute("src", shown)
        expect(lobby.locator(".rate")).to_have_text(re.compile(r"^[45]\.\d$"))
        expect(lobby.locator(".delay")).to_have_text(re.compile(r"\d m?s"))
        expect(yard).to_contain_text("The gender mode shows real faces")
        expect(yard.locator("img")).to_be_hidden()

        lobby_camera.close()
        expect(lobby.locator(".state")).to_have_text("camera down")
        expect(lobby).to_contain_text("404 Not Found")
        expect(lobby.locator("img")).to_be_hidden()
        expect(page.get_by_role("status")).to_have_text("Faults on 1 of 2 cameras")
        lobby_camera.enter_context(Camera(clip, media.url("lobby")))
        expect(lobby.locator("img")).to_be_visible()
        expect(lobby.locator(".state")).to_have_text("ok")
    expect(page.get_by_role("status")).to_contain_text("The agent does not answer")
    expect(lobby).to_be_hidden()
    assert all(f"//127.0.0.1:{port}/" in url and "frames/1" not in url for url in asked)


def test_on_a_phone_behind_a_token_with_markup_in_names_and_causes(page):
    port = free_port()
    Path(MARKUP).touch()
    page.set_viewport_size(PHONE)
    with (
        local_server(ToyEngine()) as server,
        Relay(server.address) as link,
        MjpegCamera(5, [picture(60, 48, 64)] * 9 + [picture(9, 48, 64)]) as camera,
        running(f"""
            server.address = "{link.address}"
            agent = {{http = "127.0.0.1:{port}", http_token = "{TOKEN}"}}
            camera = [
                {{name = "{NAME}", source = "{camera.url}", record = "{MARKUP}"}},
                {{name = "{"W" * 50}", source = "{camera.url}"}},
            ]
        """) as sessions,
    ):
        eventually(lambda: frames_of(sessions[NAME]))
        page.goto(f"http://localhost:{port}/")
        page.get_by_label("Token").fill("not-the-token")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That token is wrong.")
        assert page.locator(".camera").count() == 0
        page.get_by_label("Token").fill(f"{TOKEN} ")
        page.get_by_role("button").click()
        expect(tile(page, NAME)).to_contain_text(f"cannot write {MARKUP}: File exists")
        page.reload()
        expect(tile(page, NAME).locator("img")).to_be_visible()
        visits = page.locator(".visit").filter(has_text=NAME)
        expect(visits.first.locator("img")).to_be_visible()
        expect(page.locator(".visit:has(img[hidden])")).to_have_count(0)
        camera.pictures = [picture(60, 48, 64), picture(62, 48, 64)]
        goal = frames_of(sessions[NAME]) + 10
        eventually(lambda: frames_of(sessions[NAME]) > goal)
        link.cut()  # which ends a visit that has no crop
        expect(visits.filter(has=page.locator("img[hidden]"))).to_contain_text("No picture")
        assert not scrolls_sideways(page)
        assert TOKEN not in page.url and page.locator("img[src=x]").count() == 0
