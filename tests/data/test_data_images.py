import numpy as np
import pytest
from pictures import as_queried
from PIL import Image

from doubledip.errors import InputError
from doubledip.serving.queries import in_batches


@pytest.mark.parametrize("name", ["a.png", "a.PPM", "a.bmp", "a.TIFF", "é à.webp"])
def test_lossless_formats_give_their_pixels(save, images, name):
    assert np.array_equal(as_queried([save(name, images[0], lossless=True)], (8, 8)), images[:1])


@pytest.mark.parametrize(
    ("mode", "name"), [("L", "a.png"), ("P", "a.png"), ("LA", "a.png"), ("CMYK", "a.jpg")]
)
def test_modes_become_rgb(save, mode, name):
    path = save(name, Image.new("RGB", (8, 8), (102, 102, 102)).convert(mode))
    assert np.abs(as_queried([path], (8, 8)).astype(int) - 102).max() <= 1


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
def test_sixteen_bits_are_scaled_not_clipped(save, name):
    path = save(name, np.array([[0, 257, 257 * 128, 65535]], np.uint16))
    assert as_queried([path], (1, 4))[0, 0, :, 0].tolist() == [0, 1, 128, 255]


def test_transparent_pixels_are_white_in_files_and_arrays(save):
    drawing = np.zeros((8, 8, 4), np.uint8)
    drawing[0, :, 3] = 255
    expected = np.full((1, 8, 8, 3), 255)
    expected[0, 0] = 0
    assert np.array_equal(as_queried([save("a.png", drawing)], (8, 8)), expected)
    assert np.array_equal(as_queried(drawing[None]), expected)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
def test_exif_rotation_is_applied_before_the_size_is_chosen(save, load, images, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(f"set/a/turned.{suffix}", np.rot90(images[0, :5]), exif=exif, lossless=True)
    save("set/b/plain.png", images[1, :5])
    dataset = load("set")
    assert np.array_equal(dataset.read(np.argsort(dataset.catalog.positions)), images[:2, :5])


@pytest.mark.parametrize("shape", [(5, 7), (20, 20)])
@pytest.mark.parametrize("grey", [False, True])
def test_arrays_are_resized_exactly_as_files_are(save, images, shape, grey):
    batch = images[..., 0] if grey else images
    paths = [save(f"{row}.png", image) for row, image in enumerate(batch)]
    assert np.array_equal(as_queried(batch, shape), as_queried(paths, shape))


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.transpose(0, 3, 1, 2),
        lambda x: x / 255,
        lambda x: (x / 255).astype(np.float16),
        lambda x: x.astype(np.uint16) * 257,
        lambda x: (x.astype(np.uint16) * 257).astype(">u2"),
        lambda x: x.tolist(),
    ],
)
def test_usual_arrays_give_the_same_images(images, change):
    result = as_queried(change(images))
    assert result.dtype == np.uint8
    assert np.array_equal(result, images)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.astype(float), "between 0 and 1"),
        (lambda x: x / 127.5 - 1, "undo any normalisation"),
        (lambda x: x * np.nan, "between 0 and 1"),
        (lambda x: x.astype(int) * 4, "between 0 and 255"),
        (lambda x: x.astype(np.uint16), "all but black"),
        (lambda x: x[0], r"image\[None\]"),
        (lambda x: x[:, :3, :3], "not clearly a batch"),
        (lambda x: x.reshape(12, -1), "not clearly a batch"),
        (lambda x: [x[0], x[1, :5]], "differ in size"),
        (lambda x: x.astype(str), "must be numbers"),
    ],
)
def test_ambiguous_arrays_are_refused(images, change, message):
    with pytest.raises(InputError, match=message):
        as_queried(change(images))


def test_every_unreadable_file_is_named(tmp_path, save, images):
    good, cut = save("good.png", images[0]), save("cut.png", images[1])
    cut.write_bytes(cut.read_bytes()[:100])
    (tmp_path / "text.jpg").write_text("not found")
    with pytest.raises(InputError, match=r"(?s)cut\.png.*gone\.png.*text\.jpg") as error:
        as_queried([good, cut, tmp_path / "text.jpg", tmp_path / "gone.png"], (8, 8))
    assert "good.png" not in str(error.value)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_000, 10_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    (tmp_path / "huge.ppm").write_text(f"P6 {side} {side} 255 ")
    with pytest.raises(InputError, match=r"huge\.ppm: over the limit of 80,000,000 pixels"):
        as_queried([tmp_path / "huge.ppm"], (8, 8))


def test_a_batch_of_queries_holds_fewer_images_the_larger_they_are():
    small, large = np.empty((32, 32, 3), np.uint8), np.empty((3000, 4000, 3), np.uint8)
    assert [len(batch) for batch in in_batches(iter([small] * 500 + [large] * 3 + [small]))] == [501, 1, 1, 1]
