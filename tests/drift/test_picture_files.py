import struct
import unicodedata
import zlib

import numpy as np
import pytest
from PIL import Image
from support.models import load

import surgery

GREY = np.random.default_rng(0).integers(0, 256, (12, 16), dtype="u1")
DEEP = np.random.default_rng(1).integers(0, 65536, (8, 8, 3), dtype="u2")


def saved(path, pixels=GREY, format=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, format)
    return path.parent


def colour_png(path, pixels):
    """Pillow cannot write 16-bit colour."""
    header = struct.pack(">2I5B", *pixels.shape[1::-1], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    chunks = (b"IHDR" + header, b"IDAT" + rows, b"IEND")
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path.parent


def fed(samples, kind):
    """Return what a model with one input of this type gets."""
    model = load(f"g ({kind} x) => ({kind} y) {{ y = Identity(x) }}")
    return model.values("y", samples)[0]


def labels(samples):
    return np.concatenate(samples.labels).tolist()


@pytest.mark.parametrize(
    ("name", "pixels", "max_value"),
    [
        ("a.png", GREY.astype("u2") * 257, None),
        ("a.tif", GREY.astype(">u2") * np.uint16(257), None),
        ("a.pgm", GREY.astype("i4") * 257, None),
        ("a.tif", GREY / np.float32(255), None),
        ("a.tif", (GREY * ((2**31 - 1) / 255)).astype("i4"), None),
        ("a.png", GREY.astype("u2"), 255),
        ("a.tif", GREY.astype("i4") * 257, 65535),
        ("a.tif", GREY.astype("f4"), 255),
    ],
)
@pytest.mark.parametrize("kind", ["float[1,3,7,7]", "uint8[1,1,7,7]"])
def test_a_deep_picture_gives_what_its_8_bit_twin_does(tmp_path, name, pixels, max_value, kind):
    deep = surgery.images(saved(tmp_path / "deep" / name, pixels), max_value=max_value)
    twin = surgery.images(saved(tmp_path / "twin/a.png"))
    np.testing.assert_array_equal(fed(deep, kind), fed(twin, kind))


def test_all_16_bits_reach_the_model(tmp_path):
    plain = {"size": 8, "mean": 0, "std": 1, "crop": None, "layout": "NHWC"}
    colour = surgery.images(colour_png(tmp_path / "a.png", DEEP), **plain)
    np.testing.assert_allclose(colour[0][0], DEEP / 65535, atol=1e-6)
    grey = surgery.images(saved(tmp_path / "grey/a.png", DEEP[..., 0]), **plain)
    np.testing.assert_allclose(grey[0][0, ..., 2], DEEP[..., 0] / 65535, atol=1e-6)


@pytest.mark.parametrize("kind", ["float[1,1,19,19]", "uint8[1,19,19,3]"])
def test_a_deep_picture_is_resized_as_bytes_are(tmp_path, kind):
    deep = fed(surgery.images(colour_png(tmp_path / "a.png", DEEP)), kind)
    twin = saved(tmp_path / "twin/a.png", (DEEP / 257).round().astype("u1"))
    step = 1 if "uint8" in kind else 1 / 255
    np.testing.assert_allclose(deep, fed(surgery.images(twin), kind).astype(float), atol=2 * step)


@pytest.mark.parametrize(
    ("name", "pixels", "cause"),
    [
        ("a.png", GREY.astype("u2") * 16, "nearly black or uses fewer bits.*max_value="),
        ("a.tif", GREY.astype("i4"), "nearly black or uses fewer bits.*max_value="),
        ("a.tif", GREY.astype("f4"), "past 1 for white.*max_value="),
        ("a.tif", GREY / np.float32(-255), "not negative"),
        ("a.tif", GREY * np.float32("nan"), "must be finite"),
    ],
)
def test_an_unclear_range_names_the_picture_and_the_cause(tmp_path, name, pixels, cause):
    with pytest.raises(surgery.SampleError, match=f"{name} has values .*{cause}"):
        surgery.images(saved(tmp_path / name, pixels), 8)[0]


def test_a_dark_picture_that_was_widened_is_not_unclear(tmp_path):
    dark = saved(tmp_path / "a.png", np.full((8, 8), 3 * 257, "u2"))
    np.testing.assert_allclose(surgery.images(dark, 8, mean=0, std=1)[0], 3 / 255)


def test_every_format_of_pillows_is_read_and_other_files_are_not(tmp_path, recwarn):
    formats = {"a.jfif": "JPEG", "b.pgm": "PPM", "c.GIF": "GIF", "d.tga": "TGA", "e": "PNG"}
    for name, format in formats.items():
        saved(tmp_path / name, format=format)
    for name in ("notes.txt", "weights.h5", "clip.mpg", "README", "._a.jpg"):
        (tmp_path / name).write_text("no picture")
    assert [sample.shape for sample in surgery.images(tmp_path, 8)] == [(1, 3, 8, 8)] * 5
    assert not recwarn


def test_a_picture_that_cannot_be_read_is_never_left_out_in_silence(tmp_path):
    (tmp_path / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(surgery.SampleError, match=r"no pictures .*phone.HEIC .*convert it"):
        surgery.images(tmp_path)
    saved(tmp_path / "a.png")
    saved(tmp_path / "b.jpg_large", format="JPEG")
    with pytest.warns(UserWarning, match=r"Left out 2 files .*b.jpg_large.*phone.HEIC"):
        assert len(surgery.images(tmp_path)) == 1


def test_linked_folders_are_followed_once(tmp_path):
    root = saved(tmp_path / "set/0/a.png").parent
    (root / "1").symlink_to(saved(tmp_path / "store/a.png"))
    (root / "0/up").symlink_to(tmp_path)
    (root / "1/back").symlink_to(root)
    assert labels(surgery.images(root)) == [0, 1]
    (root / "2").symlink_to(tmp_path / "absent")
    (root / "3").symlink_to(root / "3")
    (root / "latest").symlink_to(root / "0")
    with pytest.warns(UserWarning, match=r"2 .a broken link.*3 .a broken.*latest .a second name"):
        assert labels(surgery.images(root)) == [0, 1]


@pytest.mark.parametrize(("on_disk", "typed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_accents_match_however_they_are_composed(tmp_path, on_disk, typed):
    for name in ("été/café.png", "fleur/b.png"):
        saved(tmp_path / unicodedata.normalize(on_disk, name))
    classes = [unicodedata.normalize(typed, name) for name in ("x", "fleur", "été")]
    assert labels(surgery.images(tmp_path)) == [0, 1]
    assert labels(surgery.images(tmp_path, classes=classes)) == [1, 2]
    table = unicodedata.normalize(typed, "ÉTÉ/Café.png,7\nb.png,été")
    (tmp_path / "labels.csv").write_text(table, "utf-8")
    assert labels(surgery.images(tmp_path, classes=classes)) == [2, 7]


def test_absurd_sizes_are_refused_before_any_picture_is_resized(tmp_path):
    folder = saved(tmp_path / "a.png")
    with pytest.raises(surgery.SampleError, match="100,000 x 100,000 pixels are too large"):
        surgery.images(folder, 100_000)
    with pytest.raises(surgery.SampleError, match="100,000 x 100,000 pixels are too large"):
        fed(surgery.images(folder), "float[1,3,100000,100000]")
    with pytest.raises(surgery.SampleError, match="before it is cropped"):
        surgery.images(folder, 224, crop=1e-3)[0]
    with pytest.raises(surgery.SampleError, match="whole number of pixels"):
        surgery.images(folder, (0, 8))
