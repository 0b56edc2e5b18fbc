from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from sfumato.media.codec import decode_image, encode_image, image_wraps

GREY = np.full((16, 32, 3), 90, np.uint8)
TAG = 'GPano:ProjectionType="equirectangular"'


def saved(kind, xmp):
    file, tags = BytesIO(), PngInfo()
    tags.add_itxt("XML:com.adobe.xmp", xmp)
    Image.fromarray(GREY).save(file, kind, xmp=xmp.encode(), pnginfo=tags)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    ("xmp", "wraps"),
    [
        (f"<d {TAG}/>", True),
        ("<p:ProjectionType>equirectangular</p:ProjectionType>", True),
        (f"<d {TAG} p:FullPanoWidthPixels='32' p:CroppedAreaImageWidthPixels='32'/>", True),
        (f"<d {TAG} p:FullPanoWidthPixels='96' p:CroppedAreaImageWidthPixels='32'/>", False),
        ("<d GPano:ProjectionType='cylindrical' title='equirectangular'/>", False),
    ],
)
def test_only_a_full_panorama_wraps(kind, xmp, wraps):
    assert image_wraps(saved(kind, xmp)) == wraps


@pytest.mark.parametrize("encoding", ["jpeg", "png"])
def test_the_tag_is_written_only_when_asked_for(encoding):
    tagged, plain = encode_image(GREY, encoding, wraps=True), encode_image(GREY, encoding)
    assert TAG.encode() in Image.open(BytesIO(tagged)).info["xmp"]
    assert (image_wraps(tagged), image_wraps(plain)) == (True, False)
    assert np.array_equal(decode_image(tagged), decode_image(plain))
