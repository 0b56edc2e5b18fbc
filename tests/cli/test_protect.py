import os
from dataclasses import replace
from fractions import Fraction
from importlib.metadata import version
from pathlib import Path

import av
import pytest
from PIL import Image

from sfumato.clients.files.output_folder import OutputFolder, Recipe
from sfumato.media.codec import encode_image, image_wraps
from sfumato.media.video import VideoWriter, read_video
from sfumato.pipeline.results import Reason
from sfumato.runtime.backends import BACKENDS
from sfumato.runtime.errors import BackendError, ModelError
from sfumato.server import local_server
from tests.cli.command import report_lines, sfumato, visible_files
from tests.cli.toy_files import clip, photo, tag_in
from tests.clients.proxy import beyond_loopback
from tests.media.clips import encode, timeline, write_clip
from tests.server.toys import picture

pytestmark = pytest.mark.usefixtures("toy")


def protect(*arguments, out="out"):
    return sfumato("protect", *arguments, "--out", out, "--report", "report.jsonl")


def test_the_report_has_the_fixed_form(toy, where):
    toy.faults = {20: Reason.TOO_SMALL}
    assert protect(photo("a.png", 10), photo("b.png", 20), *where).code == 0
    face = {"box": [1, 2, 3, 4], "status": "protected", "reason": None, "track": 1, "quality": 0.75}
    masked = {**face, "status": "masked", "reason": "too_small", "quality": 0, "file": None}
    line = {"frame": 0, "file": None, "error": None, "gallery_id": "identity"}
    assert report_lines() == [
        {"input": "a.png", **line, "faces": [{**face, "file": "out/a-0.png"}]},
        {"input": "b.png", **line, "faces": [masked]},
    ]
    assert visible_files("out") == ["a-0.png"]


@pytest.mark.parametrize("output", ["crops", "frame"])
def test_a_server_gives_the_same_report_and_files(served, output):
    inputs = [photo("a.jpg", 10), photo("b.bmp", 20), clip("c.mkv"), f"--output={output}"]
    runs = []
    for extra in ([], [served]):
        assert protect(*inputs, *extra).code == 0
        runs.append(
            (report_lines(), {f: Path("out", f).read_bytes() for f in visible_files("out")})
        )
    assert runs[0] == runs[1]
    assert len(runs[0][0]) == 5


def test_every_option_reaches_the_engine(toy, where, monkeypatch):
    monkeypatch.setenv("SFUMATO_KEY", "sesame")
    chosen = ["--mode=both", "--background=keep", "--rotation=90", "--subject-id=Zoë", "--mask=box"]
    assert protect(photo("a.png", 1), *chosen, *where).code == 0
    got = toy.last_job.options
    assert (got.mode, got.background, got.rotation) == ("both", "keep", 90)
    assert (got.subject_id, got.key, got.mask) == ("Zoë", b"sesame", "box")


def test_bad_files_are_named_and_the_rest_are_done(toy, where):
    toy.faults = {30: ModelError("the detector failed")}
    Path("empty.jpg").touch()
    Path("[red]notes.png").write_text("hello")
    Path("broken.mp4").write_text("hello")
    Path("nothing").mkdir()
    os.mkfifo("pipe.jpg")
    causes = {
        "empty.jpg": "empty",
        "[red]notes.png": "not an image",
        "broken.mp4": "not a readable video",
        "absent.jpg": "No such file",
        "absent.mkv": "No such file",
        "nothing": "no images or videos",
        "pipe.jpg": "not a regular file",
        str(photo("fault.png", 30)): "fail",
    }
    ended = protect(*causes, photo("good.png", 9), *where)
    assert ended.code == 1
    *bad, good = report_lines()
    for line, (name, cause) in zip(bad, causes.items(), strict=True):
        assert (line["input"], line["faces"]) == (name, [])
        assert cause in line["error"]
        assert f"{name}: {line['error']}" in ended.text
    assert tag_in(good["faces"][0]["file"]) == 9


def test_folders_are_mirrored_whatever_their_names():
    for tag, name in enumerate(["in/A.JPG", "in/日本/é 1.PNG", "in/v1.2.png", "in/.hidden/x.png"]):
        photo(name, tag)
    photo(os.fsdecode(b"in/caf\xe9.png"), 5)
    Path("in/._A.JPG").write_text("resource fork")
    Path("in/notes.txt").write_text("hello")
    Path("in/日本/loop").symlink_to("..")
    ended = protect("in", "in/A.JPG")
    assert ended.code == 0
    assert "notes.txt" in ended.text
    assert visible_files("out") == ["A-0.png", "caf\udce9-0.png", "v1.2-0.png", "日本/é 1-0.png"]
    assert all(Path(line["faces"][0]["file"]).exists() for line in report_lines())


@pytest.mark.parametrize("output", ["crops", "frame"])
def test_equal_names_never_clash_even_across_runs(output):
    tags = {"x/a.png": 1, "y/a.png": 2, "x/a.bmp": 3, "x/a_2.png": 4, "z/a.png": 5}
    files = {}
    for names in (list(tags)[:4], list(tags)[4:]):
        protect(*(photo(name, tags[name]) for name in names), f"--output={output}")
        files |= {x["input"]: x["file"] or x["faces"][0]["file"] for x in report_lines()}
    assert {name: tag_in(file) for name, file in files.items()} == tags


def test_nothing_but_our_own_outputs_is_overwritten():
    originals = [photo("in/a.png", 1), photo("in/a_2.png", 2)]
    before = [path.read_bytes() for path in originals]
    for key in ("one", "two"):
        assert protect("in", "--output=frame", f"--key={key}", out="in").code == 0
        assert [tag_in(line["file"]) for line in report_lines()] == [1, 2]
    assert [path.read_bytes() for path in originals] == before
    assert len(visible_files("in")) == 4


def test_an_earlier_output_that_is_now_an_input_is_kept():
    protect(photo("a.png", 1), "--output=frame")
    before = Path("out/a.png").read_bytes()
    assert protect(photo("a.png", 2), "out/a.png", "--output=frame").code == 0
    assert Path("out/a.png").read_bytes() == before


def test_the_report_cannot_replace_a_picture():
    before = photo("a.png", 1).read_bytes()
    assert sfumato("protect", "--out=out", "--report", "a.png", photo("b.png", 2)).code == 1
    assert Path("a.png").read_bytes() == before


def test_a_stopped_run_resumes_with_a_whole_report(toy):
    inputs = [photo("a.png", 1), clip("b.mp4", [100, 100]), photo("c.png", 3)]
    toy.faults = {3: BackendError("the card fell out")}
    assert "the card fell out" in protect(*inputs).text
    toy.faults, toy.batches = {}, []
    assert "2 kept from an earlier run" in protect(*inputs).text
    assert toy.tags == [3]
    assert [line["faces"][0]["file"] for line in report_lines()] == [
        *("out/a-0.png", "out/b/000000-0.png", "out/b/000001-0.png", "out/c-0.png")
    ]


@pytest.mark.parametrize(
    "change",
    [
        "--key=other",
        "--strength=0.5",
        "--subject-id=s",
        "--rotation=90",
        "--background=keep",
        "--no-resume",
        "--mask=box",
        "--effort=high",
    ],
)
def test_changed_options_are_not_resumed(toy, change):
    protect(photo("a.png", 1))
    protect("a.png", change)
    assert toy.tags == [1, 1]
    assert visible_files("out") == ["a-0.png"]


def test_a_changed_engine_is_not_resumed(toy):
    for toy.fingerprint in ("one", "one", "two"):
        protect(photo("a.png", 1))
    assert toy.tags == [1, 1]


def test_changed_content_and_missing_outputs_are_not_resumed():
    stamp = photo("a.bmp", 1).stat()
    protect("a.bmp", photo("b.png", 5))
    os.utime(photo("a.bmp", 2), ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    Path("out/b-0.png").unlink()
    protect("a.bmp", "b.png")
    assert (tag_in("out/a-0.png"), tag_in("out/b-0.png")) == (2, 5)


def test_a_weaker_earlier_output_does_not_linger(toy):
    protect(photo("a.png", 1), "--strength=0.1")
    toy.faults = {1: Reason.TOO_SMALL}
    protect("a.png")
    assert visible_files("out") == []


def test_the_output_folder_holds_no_key_subject_or_input_path():
    protect(photo("patients/a.png", 1), "--key=sesame", "--subject-id=alice")
    stored = b"".join(path.read_bytes() for path in Path("out").iterdir())
    assert not [word for word in (b"sesame", b"alice", b"patients") if word in stored]


def test_a_video_keeps_its_times_and_order(toy, where):
    source = clip("in.MKV", times_ms=[0, 50, 700])
    assert protect(source, "--output=frame", *where).code == 0
    assert [(line["frame"], line["file"]) for line in report_lines()] == [
        (index, "out/in.mkv") for index in range(3)
    ]
    assert timeline("out/in.mkv") == timeline(source)
    tags = [255 - frame.image.mean() for frame in read_video(Path("out/in.mkv"))]
    assert tags == pytest.approx([40, 80, 120], abs=4)
    assert toy.last_job.timestamp_s == pytest.approx(0.7)


def test_an_animated_gif_becomes_a_video():
    pages = [Image.fromarray(picture(tag, 16, 16)) for tag in (10, 20)]
    pages[0].save("a.gif", append_images=pages[1:], duration=80)
    assert protect("a.gif", "--output=frame").code == 0
    assert timeline("out/a.mp4")[0] == [0, Fraction(2, 25)]


@pytest.mark.parametrize("output", ["crops", "frame"])
def test_a_video_that_fails_half_way_leaves_nothing(toy, where, output):
    toy.faults = dict.fromkeys(range(195, 205), ModelError("the detector failed"))
    source = clip("a.mp4", [10] * 10 + [200] + [10] * 30)
    assert protect(source, photo("b.png", 1), f"--output={output}", *where).code == 1
    assert [bool(line["error"]) for line in report_lines()] == [True, False]
    assert sorted(os.listdir("out"))[:-1] == [".sfumato-journal"]


def test_a_file_that_cannot_be_written_fails_alone():
    assert protect(photo("n" * 251 + ".png", 1), photo("b.png", 2)).code == 1
    assert [line["error"] for line in report_lines()] == ["File name too long", None]


def test_two_runs_cannot_share_a_folder():
    for _ in ("a new journal", "an old one"):
        with OutputFolder(Path("out"), Recipe(output="crops")):
            assert "another run" in protect(photo("a.png", 1)).text


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--strength=0.5", "--min-strength"),
        ("--backend=cuda", "uses the toy back end"),
        ("--smallest-face=9", "give it to the server"),
        ("--bundle=b", "--bundle cannot"),
        ("--rotation=45", "rotation must be"),
        ("--tls-cert=c.pem", "together"),
    ],
)
def test_what_a_server_would_not_do_stops_the_run_at_once(toy, served, flag, cause):
    ended = protect(photo("a.png", 1), served, flag)
    assert (ended.code, toy.tags) == (1, [])
    assert cause in ended.text


def test_tokens_come_from_a_file_or_the_environment(toy, monkeypatch):
    Path("token").write_text("a-long-enough-token-for-tests\n")
    with local_server(toy, tokens=["a-long-enough-token-for-tests"]) as server:
        arguments = [photo("a.png", 1), f"--server={server.address}", "--no-resume"]
        assert "token" in protect(*arguments).text
        assert toy.tags == []
        assert protect(*arguments, "--token-file=token").code == 0
        for unclear in ("", "acme: a-long-enough-token-for-tests", "one\ntwo"):
            Path("token").write_text(unclear)
            assert "must hold one token" in protect(*arguments, "--token-file=token").text
        monkeypatch.setenv("SFUMATO_TOKEN", "a-long-enough-token-for-tests")
        assert protect(*arguments).code == 0
    assert server.address in protect(*arguments).text


def test_further_pages_are_named_again_on_resuming(where):
    pages = [Image.fromarray(picture(tag)) for tag in (10, 20, 30)]
    pages[0].save("a.tif", append_images=pages[1:])
    for _ in ("made", "resumed"):
        ended = protect("a.tif", *where)
        assert ended.code == 0
        assert "a.tif: warning: only the first of its 3 pages" in ended.text
        assert len(report_lines()[0]["warnings"]) == 1


def test_sound_is_kept_only_when_asked_for():
    source = write_clip(Path("a.mp4"), [picture(9, 32, 32)] * 3, extras=True)
    for flags, tracks in ([], 0), (["--sound=keep"], 1), (["--sound=drop"], 0):
        assert protect(source, "--output=frame", *flags).code == 0
        with av.open("out/a.mp4") as container:
            assert len(container.streams.audio) == tracks
    assert "needs --output frame" in protect(source, "--sound=keep").text


def test_a_folder_can_name_the_subject(toy, where):
    photo("in/Zoe\u0308/a.png", 1)
    Path("in/Ada").mkdir()
    clip("in/Ada/b.mkv")
    assert protect("in", *where).code == 0
    for folder, subject_id in ("in/Zoe\u0308", "Zoë"), ("in/Ada", "Ada"):
        assert protect(folder, "--subject-from-folder", *where).code == 0
        assert toy.last_job.options.subject_id == subject_id
    assert "not both" in protect("in", "--subject-from-folder", "--subject-id=x").text


@pytest.mark.parametrize(("name", "encoding"), [("a.jpg", "jpeg"), ("a.png", "png")])
def test_a_panorama_wraps_and_keeps_its_tag(toy, where, name, encoding):
    for wraps in (True, False):
        Path(name).write_bytes(encode_image(picture(9, 16, 32), encoding, wraps=wraps))
        assert protect(name, "--output=frame", *where).code == 0
        assert toy.last_job.wraps is image_wraps(Path("out", name)) is wraps


def test_a_panoramic_video_wraps_and_keeps_its_tag(toy, where):
    with VideoWriter(Path("a.mp4")) as writer:
        for frame in read_video(clip("flat.mkv")):
            writer.write(frame.image, replace(frame.shown, wraps=True))
    assert protect("a.mp4", "--output=frame", *where).code == 0
    assert toy.last_job.wraps and all(f.shown.wraps for f in read_video(Path("out/a.mp4")))


def test_raw_hevc_is_found_and_a_change_of_size_is_told(where):
    Path("in").mkdir()
    quiet = {"x265-params": "log-level=none"}
    parts = [
        encode(Path("part.hevc"), "libx265", [picture(9, *size)] * 2, settings=quiet).read_bytes()
        for size in ((64, 64), (128, 64))
    ]
    Path("in/a.h265").write_bytes(parts[0])
    Path("in/b.hevc").write_bytes(b"".join(parts))
    ended = protect("in", "--output=frame", *where)
    assert ended.code == 0 and visible_files("out") == ["a.mp4", "b.mp4"]
    (warning,) = report_lines()[2]["warnings"]
    assert f"in/b.hevc: warning: {warning}" in ended.text


@pytest.mark.parametrize("command", ["protect --out=out", "stream", "bench --input"])
def test_plain_text_beyond_loopback_needs_its_flag(toy, served, command):
    arguments = [*command.split(), clip("a.mkv"), beyond_loopback(served)]
    arguments += ["--duration=0.1", "--warm-up=0"] * command.startswith("bench")
    ended = sfumato(*arguments)
    assert (ended.code, toy.tags) == (1, []) and "--allow-insecure" in ended.text
    assert sfumato(*arguments, "--allow-insecure").code == 0 and toy.tags


def test_the_version_and_the_back_ends_are_shown():
    assert sfumato("--version").text == f"sfumato {version('sfumato')}\n"
    ended = protect("a.png", "--backend=abacus")
    assert ended.code == 2 and all(name in ended.text for name in BACKENDS)
