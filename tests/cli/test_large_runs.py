"""Many files, huge files and long videos."""

import os
import tracemalloc
from unittest import mock

import pytest

from sfumato.clients.files.journal import Journal
from sfumato.server import local_server
from tests.cli.command import report_lines, sfumato, visible_files
from tests.cli.toy_files import clip, photo, tag_in
from tests.media.clips import timeline

pytestmark = pytest.mark.usefixtures("toy")


def protect(*arguments):
    return sfumato("protect", *arguments, "--out=out", "--report=report.jsonl")


def test_namesakes_each_try_one_name_and_keep_it():
    inputs = [photo(f"{tag}/photo.png", tag) for tag in range(40)]
    names = []
    for order in (inputs, inputs[::-1]):
        with mock.patch.object(
            Journal, "output", autospec=True, side_effect=Journal.output
        ) as tried:
            assert protect(*order, "--no-resume").code == 0
        assert len(inputs) <= tried.call_count <= 2 * len(inputs)
        names.append({line["input"]: line["faces"][0]["file"] for line in report_lines()})
    assert names[0] == names[1]
    assert [tag_in(names[0][str(path)]) for path in inputs] == list(range(40))


@pytest.mark.parametrize("suffix", ["jpg", "webp"])
def test_a_huge_file_is_refused_by_name(where, suffix):
    os.truncate(photo(f"huge.{suffix}", 1), 6 << 30)
    assert protect(f"huge.{suffix}", photo("b.png", 2), *where).code == 1
    assert "6,442,450,944 bytes" in report_lines()[0]["error"]
    assert visible_files("out") == ["b-0.png"]


def test_a_file_that_exhausts_memory_fails_alone(toy):
    toy.faults = {1: MemoryError()}
    assert "a.png: there is not enough memory" in protect(photo("a.png", 1), photo("b.png", 2)).text
    assert visible_files("out") == ["b-0.png"]


def test_a_longer_video_takes_no_more_memory(toy):
    def peak(frames):
        source = clip(f"{frames}.mkv", [9] * frames)
        tracemalloc.start()
        try:
            for _ in ("made", "resumed"):
                assert protect(source, "--output=frame").code == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    toy.batches = mock.Mock(append=lambda _: None)
    peak(2)  # Imports happen here.
    assert peak(900) - peak(100) < 800 * 300  # When garbage is collected moves it by 170 kB.


def test_what_is_over_the_servers_limit_is_compressed_or_refused_with_the_flag(toy):
    big, video = photo("big.bmp", 1), clip("a.mkv")
    with big.open("ab") as file:
        file.write(bytes(2000))
    with local_server(toy, max_image_bytes=2000) as server:
        ended = protect(big, video, "--output=frame", f"--server={server.address}")
    assert "big.bmp: the file has" in ended.text and "--max-image-bytes" in ended.text
    assert timeline("out/a.mkv") == timeline(video)
