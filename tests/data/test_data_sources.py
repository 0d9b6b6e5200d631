"""Folders, manifests and arrays."""

import tracemalloc

import numpy as np
import pytest

from doubledip.data import from_arrays
from doubledip.errors import InputError

CLASSES = ["zèbre", "tabby cat", "=1+1"]
LABELS = np.arange(12) % 3
NAMES = [CLASSES[label] for label in LABELS]


@pytest.fixture
def files(save, images):
    names = [f"set/{name}/é {row}.PNG" for row, name in enumerate(NAMES)]
    for name, image in zip(names, images, strict=True):
        save(name, image)
    return names


@pytest.fixture
def manifest(files):
    return "path,label,group\n" + "".join(
        f"{file},{NAMES[row]},{row // 2}\n" for row, file in enumerate(files)
    )


def test_a_folder_a_manifest_and_an_npz_are_one_dataset(tmp_path, load, images, files):
    for junk in (".DS_Store", "zèbre/._é 0.PNG", "zèbre/Thumbs.db", "notes.txt"):
        (tmp_path / "set" / junk).write_bytes(b"junk")
    rows = [f"{file},{name}" for file, name in zip(files, NAMES, strict=True)]
    (tmp_path / "set.csv").write_text("\n".join(["path,label", *rows[::-1]]), "utf-8")
    np.savez_compressed(tmp_path / "set.npz", images=images, labels=LABELS, classes=CLASSES)
    datasets = [load("set"), load("set.csv"), load("set.npz"), from_arrays(images, NAMES)]

    rows = datasets[2].catalog.positions
    assert sorted(rows) == list(range(12))
    assert len({dataset.catalog.fingerprint for dataset in datasets}) == 1
    for dataset in datasets:
        catalog = dataset.catalog
        assert (catalog.classes, catalog.named) == (("=1+1", "tabby cat", "zèbre"), True)
        assert [catalog.classes[label] for label in catalog.labels] == [NAMES[row] for row in rows]
        assert np.array_equal(dataset.read([7, 2, 7, 0]), images[rows[[7, 2, 7, 0]]])
    assert datasets[0].names([3]) == [str(tmp_path / files[rows[3]])]
    assert datasets[2].names([3]) == [f"row {rows[3]}"]
    assert datasets[2].catalog.declared_classes == tuple(CLASSES)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , "),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("/", "\\"),
        lambda text: text.replace("\n", "\n\n,,\n"),
        lambda text: "Scans, by ward\n\n" + text,
        lambda text: text.replace("path,label,group", "File Name,CLASS,Group"),
        lambda text: text.replace("é", "e\u0301").replace(",zè", ",ze\u0300", 1),
        lambda text: text.replace(",tabby cat", ",tabby\u00a0cat", 1),
        lambda text: text.replace(",3\n", ",3.0\n", 1),
    ],
)
def test_manifest_variants_read_as_the_clean_one(tmp_path, load, images, manifest, change):
    (tmp_path / "set.csv").write_bytes(change(manifest).encode())
    expected = from_arrays(images, NAMES, groups=np.arange(12) // 2)
    assert load("set.csv").catalog.fingerprint == expected.catalog.fingerprint


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace("é 4", "gone").encode(), r"(?s)do not exist.*gone\.PNG"),
        (lambda text: text.replace(",zèbre", ",", 1).encode(), "line 2 has no label"),
        (lambda text: ("title\n" + text.replace(",1\n", ",NaN\n")).encode(), "line 5 has no group"),
        (lambda text: text.replace(",tabby cat", ",cat, tabby").encode(), "line 3 has more cells"),
        (
            lambda text: text.replace("label", "kind").encode(),
            'set label_column to one of "path", "kind", "group"',
        ),
        (lambda text: text.replace("group", "Label").encode(), 'two columns called "label"'),
        (lambda text: text.encode("utf-16"), "not UTF-8"),
        (lambda text: b"path,label\n", "lists no images"),
    ],
)
def test_a_bad_manifest_names_its_fault(tmp_path, load, manifest, change, message):
    (tmp_path / "set.csv").write_bytes(change(manifest))
    with pytest.raises(InputError, match=message):
        load("set.csv")


def test_numbers_are_ordered_as_numbers(images):
    catalog = from_arrays(images[:3], [10, 1, 2]).catalog
    assert (catalog.classes, catalog.named) == (("1", "2", "10"), False)
    assert catalog.labels[np.argsort(catalog.positions)].tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    "arrays",
    [
        lambda x: {"X": x.transpose(0, 3, 1, 2) / 255, "y": np.array(NAMES)},
        lambda x: {"images": np.asfortranarray(x), "labels": np.char.encode(NAMES, "utf-8")},
        lambda x: {"images": x, "labels": LABELS[:, None] + 1.0, "classes": CLASSES},
        lambda x: {"images": x, "labels": np.eye(3)[LABELS], "classes": CLASSES},
    ],
)
def test_npz_variants_read_as_the_clean_one(tmp_path, load, images, arrays):
    np.savez(tmp_path / "set.npz", **arrays(images))
    assert load("set.npz").catalog.fingerprint == from_arrays(images, NAMES).catalog.fingerprint


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"labels": LABELS[:5]}, "give 12 values"),
        ({"labels": LABELS / 2}, "0.5 in row 1"),
        ({"labels": LABELS.astype(object)}, "pickled"),
        ({"labels": LABELS * 2, "classes": CLASSES}, "do not match its 3 classes"),
        ({"answers": LABELS}, "holds images, answers"),
    ],
)
def test_a_bad_npz_names_its_fault(tmp_path, load, images, arrays, message):
    np.savez(tmp_path / "set.npz", images=images, **arrays)
    with pytest.raises(InputError, match=rf"set\.npz: .*{message}"):
        load("set.npz")


def test_a_truncated_npz_is_refused(tmp_path, load, images):
    path = tmp_path / "set.npz"
    np.savez(path, images=images, labels=LABELS)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match="not a whole"):
        load("set.npz")


def test_an_npz_is_never_held_whole(tmp_path, load, monkeypatch):
    monkeypatch.setattr("doubledip.data.npz.BLOCK_BYTES", 100_000)
    images = np.random.default_rng(0).integers(0, 256, (300, 224, 224, 3), dtype=np.uint8)
    np.savez(tmp_path / "set.npz", images=images, labels=np.arange(300) % 2)
    tracemalloc.start()
    try:
        dataset = load("set.npz")
        sample = dataset.read(range(20))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.array_equal(sample, images[dataset.catalog.positions[:20]])
    assert peak < images.nbytes / 3


def test_copies_are_dropped_and_their_groups_merge(images):
    rows = [0, 1, 2, 3, 4, 0, 1]
    catalog = from_arrays(images[rows], LABELS[rows], groups=list("abcdebc")).catalog
    assert (len(catalog), catalog.duplicates) == (5, 2)
    a, b, c, d, e = catalog.groups[np.argsort(catalog.positions)]
    assert a == b == c
    assert len({a, d, e}) == 3


def test_one_image_under_two_labels_is_refused_unless_built_in(save, load, images, files):
    save("set/tabby cat/copy.bmp", images[0])
    with pytest.raises(InputError, match=r"copy\.bmp \(tabby cat\) and .*é 0\.PNG \(zèbre\)"):
        load("set")
    assert len(load("set", name="cifar10").catalog) == 11


def test_one_class_is_refused_unless_allowed(save, load, images):
    save("set/cat/a.png", images[0])
    assert load("set", single_class_ok=True).catalog.classes == ("cat",)
    with pytest.raises(InputError, match=r'(?s)in the class "cat".*a\.png'):
        load("set")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train/a.png", "test/b.png"], "in no class"),
        (["cat/a.png", "stray.png"], r"(?s)in no class.*stray\.png"),
        (["cat/a.png", "dog/b.HEIC"], r"(?s)convert them.*b\.HEIC"),
        (["cat/a.txt"], "holds no images"),
    ],
)
def test_a_bad_folder_names_its_fault(save, load, images, names, message):
    for name, image in zip(names, images, strict=False):
        save(f"set/{name}", image, format="PNG")
    with pytest.raises(InputError, match=message):
        load("set")


def test_a_misspelt_name_gets_the_near_one(load):
    with pytest.raises(InputError, match='did you mean "cifar10"'):
        load("cifar-10")


@pytest.mark.parametrize(
    ("sizes", "settings", "shape"),
    [
        ([(20, 30)] * 3, {}, (20, 30)),
        ([(20, 30)] * 3, {"image_size": 16}, (16, 16)),
        ([(10, 10), (20, 45), (90, 90)], {}, (30, 30)),
        ([(10, 10), (20, 45), (90, 90)], {"name": "gtsrb"}, (32, 32)),
        ([(300, 400)] * 3, {}, (224, 224)),
    ],
)
def test_the_working_size(save, load, sizes, settings, shape):
    for row, size in enumerate(sizes):
        save(f"set/{row}/a.png", np.full(size, 50 * row, np.uint8))
    assert load("set", **settings).read([0]).shape == (1, *shape, 3)
