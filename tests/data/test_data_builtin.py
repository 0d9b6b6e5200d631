import pickle
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from doubledip.data import BUILT_IN, Source, from_arrays, scan
from doubledip.errors import InputError


def test_digits_are_scikit_learns(tmp_path):
    from sklearn.datasets import load_digits

    digits, dataset = load_digits(), scan(Source(name="digits"), tmp_path, download=False)
    catalog, known = dataset.catalog, BUILT_IN["digits"]
    assert (len(catalog), len(catalog.classes), catalog.shape) == (known.records, known.classes, known.shape)
    expected = np.rint(digits.images[catalog.positions] * 255 / 16)
    assert np.array_equal(dataset.read(range(len(catalog))), np.stack([expected] * 3, axis=-1))
    assert np.array_equal(catalog.labels, digits.target[catalog.positions])


@pytest.fixture
def cifar(tmp_path):
    folder = tmp_path / "root/cifar-10-batches-py"
    folder.mkdir(parents=True)
    images = np.random.default_rng(0).integers(0, 256, (10, 3, 32, 32), dtype=np.uint8)
    (folder / "batches.meta").write_bytes(pickle.dumps({b"label_names": [b"ship", b"cat"]}, 4))
    for number, batch in enumerate(images.reshape(5, 2, -1), 1):
        (folder / f"data_batch_{number}").write_bytes(pickle.dumps({b"data": batch, b"labels": [0, 1]}, 4))
    return from_arrays(images, ["ship", "cat"] * 5)


@pytest.mark.parametrize("path", ["root", "root/cifar-10-batches-py"])
def test_cifar10s_layout(load, cifar, path):
    dataset = load(path, name="cifar10")
    assert dataset.catalog.fingerprint == cifar.catalog.fingerprint
    assert np.array_equal(dataset.read([9, 1, 4]), cifar.read([9, 1, 4]))


@pytest.mark.parametrize("content", [b"", pickle.dumps({b"labels": [0, 1], b"data": Path("not an array")})])
def test_a_cifar10_batch_must_hold_arrays_only(tmp_path, load, cifar, content):
    (tmp_path / "root/cifar-10-batches-py/data_batch_3").write_bytes(content)
    with pytest.raises(InputError, match=r"(?s)--data cifar10=PATH.*data_batch_3"):
        load("root", name="cifar10")


def test_a_download_happens_once_when_allowed_and_a_failed_one_leaves_nothing(tmp_path, cifar, monkeypatch):
    attempts = []

    def fetch(root, download):
        attempts.append(download)
        shutil.copytree(tmp_path / "root", root)
        if len(attempts) == 1:
            raise OSError("connection reset")

    monkeypatch.setitem(sys.modules, "torchvision", SimpleNamespace(datasets=SimpleNamespace(CIFAR10=fetch)))
    source, cache = Source(name="cifar10"), tmp_path / "cache"
    with pytest.raises(InputError, match=r"connection reset.*--data cifar10=PATH"):
        scan(source, cache, download=True)
    assert scan(source, cache, download=False) is None
    for download in (True, True, False):
        assert scan(source, cache, download=download).catalog.fingerprint == cifar.catalog.fingerprint
    assert attempts == [True, True]


def write_gtsrb(save, images, folder):
    names = [f"{track:05}_{frame:05}.ppm" for track in range(2) for frame in range(3)]
    for sign, batch in zip(("00002", "00010"), images.reshape(2, 6, 8, 8, 3), strict=True):
        for name, image in zip(names, batch, strict=True):
            path = save(f"{folder}/{sign}/{name}", image)
        path.with_name(f"GT-{sign}.csv").write_text("Filename;Width\n" + "".join(f"{n};8\n" for n in names))


@pytest.mark.parametrize("inside", ["gtsrb/GTSRB/Training", "GTSRB/Final_Training/Images", "Images", "."])
def test_gtsrbs_layouts_with_and_without_tracks(save, load, images, inside):
    write_gtsrb(save, images, f"root/{inside}")
    for groups in (None, np.arange(12) // 3):
        expected = from_arrays(images, [2] * 6 + [10] * 6, groups, image_size=32)
        dataset = load("root", name="gtsrb", group_by_track=groups is not None)
        assert dataset.catalog.fingerprint == expected.catalog.fingerprint


@pytest.mark.parametrize("lost", ["00001_00002.ppm", "GT-00010.csv"])
def test_a_half_extracted_gtsrb_is_refused(tmp_path, save, load, images, lost):
    write_gtsrb(save, images, "root/GTSRB/Training")
    (tmp_path / "root/GTSRB/Training/00010" / lost).unlink()
    with pytest.raises(InputError, match=rf"(?s)--data gtsrb=PATH.*{lost}"):
        load("root", name="gtsrb")


def test_tracks_are_not_silently_ignored_where_there_are_none(tmp_path, load, images):
    np.savez(tmp_path / "signs.npz", images=images, labels=np.arange(12) % 2)
    with pytest.raises(InputError, match="group_by_track needs"):
        load("signs.npz", name="gtsrb", group_by_track=True)


@pytest.mark.parametrize(
    ("table", "photos", "path"),
    [
        ("root/celeba", "root/celeba/img_align_celeba", "root"),
        ("root/celeba", "root/celeba/img_align_celeba", "root/celeba/img_align_celeba"),
        ("CelebA/Anno", "CelebA/Img/img_align_celeba", "CelebA"),
    ],
)
def test_celeba_keeps_the_most_photographed(tmp_path, save, load, images, table, photos, path):
    people = [7, 30, 30, 7, 9, 30, 100, 9, 100]
    files = [save(f"{photos}/{row:06}.jpg", images[row]) for row in range(len(people))]
    (tmp_path / table).mkdir(exist_ok=True)
    lines = [f"{file.name} {person}\n" for file, person in zip(files, people, strict=True)]
    (tmp_path / table / "identity_CelebA.txt").write_text("".join(lines))
    catalog = load(path, name="celeba", identities=3).catalog
    assert (catalog.classes, catalog.shape) == (("7", "9", "30"), BUILT_IN["celeba"].shape)
    assert np.bincount(catalog.labels).tolist() == [2, 2, 3]
    files[1].unlink()
    with pytest.raises(InputError, match=r"(?s)--data celeba=PATH.*000001\.jpg"):
        load(path, name="celeba", identities=3)
