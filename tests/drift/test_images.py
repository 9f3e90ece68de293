import numpy as np
import pytest
from PIL import Image
from support.models import load

import surgery

COLOURS = {"a.png": (250, 0, 0), "b 1.png": (0, 250, 0), "C.PNG": (0, 0, 250)}
MEAN_COLOUR = "g ({0}[{1}] x) => (float[1,3] y) {{ f = Cast<to = 1>(x) y = ReduceMean<axes = {2}, keepdims = 0>(f) }}"  # noqa: E501


@pytest.fixture
def folder(tmp_path):
    for name, colour in COLOURS.items():
        Image.new("RGB", (20, 12), colour).save(tmp_path / name)
    return tmp_path


def accuracy(samples, dtype="float", shape="1,3,8,8", axes="[2, 3]"):
    found = load(MEAN_COLOUR.format(dtype, shape, axes)).drift(samples).accuracy
    return found and found.before


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.png,0\nb 1.png,1\nC.PNG,2\n",
        "a.png,0\nb 1.png,1\nC.PNG,2",
        "\ufeffFile;Label\r\nA.PNG;0\r\n;\r\nb 1.png;1\r\nc.png;2,0\r\n\r\n",
        "My photos\n\nlabel\tfile\n0\ta.png\n1\tb 1.png\n2\tC.PNG\n",
        'a.png 0\n"b 1.png" 1\nC.PNG 2\n',
        ",id, class_id ,width\n0,a,0,20\n1,b 1,1,20\n2,C,2.0,20\n3,absent,1,20\n",
        "D:\\val\\a.png,0,red\nD:\\val\\b 1.png,1,green\nD:\\val\\C.PNG,2,blue\n",
    ],
)
def test_labels_as_people_save_them(folder, text):
    (folder / "labels.csv").write_text(text, encoding="utf-8", newline="")
    assert np.concatenate(surgery.images(folder).labels).tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"a.png,0\nC.PNG,2", "no label for b 1.png"),
        (b"a.png,red", "Line 1 .* 'red'.*classes="),
        (b"a.png,0\na.png,1", "Line 2 .* second, different label"),
        (b"a.png,0,5\nb 1.png,1,6\nC.PNG,2,7", "unclear which column"),
        (b"x.png,0", "names none of the pictures"),
        (b"a.png,\xff", "UTF-8"),
    ],
)
def test_labels_that_are_ambiguous_name_the_cause(folder, text, cause):
    (folder / "labels.csv").write_bytes(text)
    with pytest.raises(surgery.SampleError, match=cause):
        surgery.images(folder)


@pytest.mark.parametrize(
    "form", [("float", "1,3,8,8", "[2, 3]"), ("uint8", "1,6,8,3", "[1, 2]")], ids=["nchw", "nhwc"]
)
def test_size_layout_and_dtype_come_from_the_model(folder, form):
    assert accuracy(surgery.images(folder, labels=[2, 0, 1]), *form) == 1
    assert accuracy(surgery.images(folder, labels=[0, 2, 1], bgr=True), *form) == 1


def test_labels_come_from_sub_folders(folder):
    for name, colour in zip(COLOURS, ["red", "green", "blue"], strict=True):
        (folder / colour).mkdir()
        (folder / name).rename(folder / colour / name)
    assert accuracy(surgery.images(folder)) == pytest.approx(1 / 3)  # Sorted: blue, green, red.
    assert accuracy(surgery.images(folder, classes=["red", "green", "blue"])) == 1
    assert accuracy(surgery.images(folder, labels=False)) is None


def test_pixels_are_cropped_and_normalised(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (16, 20, 3), dtype="u1")
    Image.fromarray(pixels).save(tmp_path / "a.png")
    sample = surgery.images(tmp_path, 14, mean=0.5, std=(0.5, 0.25, 1))[0]
    expected = (pixels[1:15, 3:17] / 255 - 0.5) / (0.5, 0.25, 1)
    np.testing.assert_allclose(sample, expected.transpose(2, 0, 1)[None], atol=1e-6)


def test_bad_folders_and_pictures_name_the_cause(folder):
    with pytest.raises(surgery.SampleError, match="no folder"):
        surgery.images(folder / "absent")
    with pytest.raises(surgery.SampleError, match="size="):
        accuracy(surgery.images(folder), shape="1,3,h,w")
    with pytest.raises(surgery.SampleError, match=r"divide .* by 255"):
        surgery.images(folder, mean=(123.7, 116.3, 103.5))
    (folder / "d.jpg").write_text("not a picture")
    with pytest.raises(surgery.SampleError, match=r"Cannot read .*d.jpg"):
        accuracy(surgery.images(folder))
