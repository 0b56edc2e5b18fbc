import asyncio
import logging
import socket

import aiohttp
import pytest
from aiohttp import web

from sfumato.web.guard import guard
from sfumato.web.site import add_page, serving


@pytest.fixture
def site(tmp_path):
    (tmp_path / "index.html").write_text("<h1>é</h1>", "utf-8")

    def make(listen_host="127.0.0.1"):
        app = web.Application()
        guard(app, listen_host, ["Wall.Example"], "--names")
        add_page(app, tmp_path)
        return serving(app, "127.0.0.1", 0)

    return make


def get(site, headers, path="/"):
    async def run():
        async with (
            site as port,
            aiohttp.request("GET", f"http://127.0.0.1:{port}{path}", headers=headers) as answer,
        ):
            return answer.status, await answer.text(), answer.headers

    return asyncio.run(run())


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Host": "LOCALHOST:1"},
        {"Host": "[::1]"},
        {"Host": "[::1]:80"},
        {"Host": "wall.example.:443"},
        {"Host": "wall.example", "Origin": "https://wall.example"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
    ],
)
def test_our_own_names_pages_and_links_to_us_are_served(site, headers):
    assert get(site(), headers)[:2] == (200, "<h1>é</h1>")


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "localhost.other.example"},
        {"Host": "127.0.0.1.other.example:80"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ],
)
def test_foreign_names_and_pages_are_refused(site, headers):
    assert get(site(), headers)[0] == 403


def test_the_machines_name_counts_beyond_loopback(site, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "Box")
    assert get(site("0.0.0.0"), {"Host": "box.local"})[0] == 200
    assert get(site(), {"Host": "box.local"})[1].endswith("add it to --names")


@pytest.mark.parametrize(("path", "status"), [("/base.css", 200), ("/missing", 404)])
def test_no_answer_may_be_cached_or_framed(site, path, status):
    got, _, headers = get(site(), {}, path)
    assert (got, headers["Cache-Control"]) == (status, "no-store")
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]


def test_a_garbled_request_stays_out_of_the_log(site, caplog):
    async def run():
        async with site() as port:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(b"GET / HTTP/1.1\r\nAuthorization Bearer hush\r\n\r\n")
            answer = await reader.read()
            writer.close()
            return answer

    with caplog.at_level(logging.DEBUG):
        assert b" 400 " in asyncio.run(run())
    assert "hush" not in caplog.text
