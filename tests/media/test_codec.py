import sys
import threading
from io import BytesIO

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from sfumato.media.codec import decode_image, encode_image, open_image, read_image_file
from sfumato.media.errors import InputError, LimitError

# Four flat quarters, so that every turn, flip and channel swap shows.
QUARTERS = np.kron(
    np.array([[[220, 30, 30], [30, 220, 30]], [[30, 30, 220], [128, 128, 128]]], np.uint8),
    np.ones((32, 48, 1), np.uint8),
)
STORED_AS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def saved(image, kind, **settings):
    file = BytesIO()
    image.save(file, kind, **settings)
    return file.getvalue()


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF"])
def test_each_format_gives_the_same_colours(kind):
    assert difference(decode_image(saved(Image.fromarray(QUARTERS), kind)), QUARTERS) < 5


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_orientation_tags_are_obeyed(kind, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = Image.fromarray(QUARTERS).transpose(STORED_AS[orientation])
    assert difference(decode_image(saved(stored, kind, exif=exif)), QUARTERS) < 5


def test_sixteen_bit_grey_is_scaled_not_clipped():
    grey = Image.fromarray(np.array([[0, 0x4000, 0xFFFF]], np.uint16))
    assert decode_image(saved(grey, "PNG"))[0, :, 0].tolist() == [0, 64, 255]


def test_pixels_hidden_by_transparency_stay_hidden():
    hidden = Image.fromarray(QUARTERS)
    hidden.putalpha(0)
    assert (decode_image(saved(hidden, "PNG")) == 255).all()


def test_cmyk_becomes_rgb():
    cmyk = Image.fromarray(QUARTERS).convert("CMYK")
    assert difference(decode_image(saved(cmyk, "JPEG")), QUARTERS) < 5


@pytest.mark.parametrize(
    "profile", [b"junk", ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()]
)
def test_an_unusable_colour_profile_is_ignored(profile):
    data = saved(Image.fromarray(QUARTERS), "PNG", icc_profile=profile)
    assert (decode_image(data) == QUARTERS).all()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF"])
def test_a_file_cut_short_is_an_input_error(kind):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    data = saved(Image.fromarray(noise), kind)
    for length in (20, len(data) // 2):
        with pytest.raises(InputError, match="damaged"):
            decode_image(data[:length])


@pytest.mark.parametrize(("data", "cause"), [(b"", "empty"), (b"%!PS-Adobe-3.0", "not an image")])
def test_other_bytes_are_refused_with_the_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        decode_image(data)


def test_the_pixel_limit_is_checked_from_the_header_alone():
    header = saved(Image.fromarray(QUARTERS), "PNG")[:60]
    with pytest.raises(LimitError, match="96 x 64"):
        decode_image(header, max_pixels=96 * 64 - 1)
    with pytest.raises(LimitError):
        decode_image(b"P6 60000 60000 255 ")


@pytest.mark.parametrize(("encoding", "tolerance"), [("png", 0), ("jpeg", 3)])
def test_encoding_round_trips_without_metadata(encoding, tolerance):
    data = encode_image(QUARTERS[::-1], encoding)
    assert difference(decode_image(data), QUARTERS[::-1]) <= tolerance
    assert not [key for key in Image.open(BytesIO(data)).info if not key.startswith("jfif")]


def test_every_sample_file_opens(shared):
    files = [
        path
        for path in (shared / "data/formats").rglob("*.*")
        if path.suffix not in (".txt", ".README")
    ]
    assert len(files) > 190
    for path in files:
        pixels = decode_image(path.read_bytes())
        assert (pixels.dtype, pixels.ndim, pixels.shape[2]) == (np.uint8, 3, 3), path


@pytest.mark.parametrize(
    ("name", "twin"),
    [
        *[(f"exif/Portrait_{n}.jpg", "exif/Portrait_1.jpg") for n in range(2, 9)],
        ("pillow/pil_sample_cmyk.jpg", "pillow/pil_sample_rgb.jpg"),
        ("pillow/hopper.avif", "pillow/hopper.png"),
        ("ijg/testprog.jpg", "ijg/testorig.jpg"),
    ],
)
def test_sample_files_look_like_their_plain_twins(shared, name, twin):
    a, b = (decode_image((shared / "data/formats" / n).read_bytes()) for n in (name, twin))
    assert difference(a, b) < 6


def test_a_jpeg_is_decoded_into_lent_memory():
    data, lent = encode_image(QUARTERS, "jpeg"), np.zeros(QUARTERS.size + 9, np.uint8)
    pixels = decode_image(data, memory=lambda size: lent[:size])
    assert np.shares_memory(pixels, lent) and (pixels == decode_image(data)).all()


def test_a_jpeg_with_stray_bytes_is_read_as_viewers_read_it():
    clean = encode_image(QUARTERS, "jpeg")
    stray = clean.replace(b"\xff\xda", b"\0\0\xff\xda", 1)
    assert (decode_image(stray) == decode_image(clean)).all()


@pytest.mark.parametrize("direction", ["encode", "decode"])
def test_jpeg_coding_lets_other_threads_run(direction):
    noise = np.random.default_rng(0).integers(0, 256, (1500, 2000, 3), np.uint8)
    data, steps = encode_image(noise, "jpeg"), []

    def code():
        steps.append("begun")
        for _ in range(50):
            if "other" not in steps:
                encode_image(noise, "jpeg") if direction == "encode" else decode_image(data)
        steps.append("ended")

    # With so long an interval, only code that gives up the GIL lets this thread go on.
    before = sys.getswitchinterval()
    sys.setswitchinterval(60)
    try:
        (thread := threading.Thread(target=code)).start()
        steps.append("other")
        thread.join()
    finally:
        sys.setswitchinterval(before)
    assert steps == ["begun", "other", "ended"]


def test_floating_point_grey_runs_from_black_to_one():
    grey = Image.fromarray(np.array([[0, 0.25, 1, np.nan]], np.float32))
    assert decode_image(saved(grey, "TIFF"))[0, :, 0].tolist() == [0, 64, 255, 0]


@pytest.mark.parametrize("pixels", [np.float32([[0, 900]]), np.int32([[0, 900]])])
def test_a_tiff_with_no_known_white_is_refused(pixels):
    with pytest.raises(InputError, match="save it with 8 or 16 bits"):
        decode_image(saved(Image.fromarray(pixels), "TIFF"))


def test_a_floating_point_colour_tiff_is_refused_by_name():
    data = cv2.imencode(".tif", np.ones((4, 4, 3), np.float32), [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    with pytest.raises(InputError, match="floating-point colour"):
        decode_image(data[1].tobytes())


@pytest.mark.parametrize("header", [b"P5 6000000 1 255 ", b"P5 20 32769 255 "])
def test_each_side_is_limited_from_the_header_alone(header):
    with pytest.raises(LimitError, match="32,768 pixels a side"):
        decode_image(header)


@pytest.mark.parametrize("read", [open_image, read_image_file])
def test_a_huge_file_is_refused_unread(tmp_path, read):
    with (tmp_path / "a.webp").open("wb") as file:
        file.truncate(6 * 2**30)
    with pytest.raises(LimitError, match="6,442,450,944 bytes"):
        read(tmp_path / "a.webp")
