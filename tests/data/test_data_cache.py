import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from doubledip.data import Catalog, from_arrays
from doubledip.errors import InputError


@pytest.fixture
def files(save, images):
    return [save(f"set/{row % 2}/{row}.bmp", image) for row, image in enumerate(images[:10])]


def test_a_repeat_scan_loads_no_decoder_and_nothing_heavy(tmp_path, load, files):
    script = """
import sys
from pathlib import Path
from doubledip.data import Source, scan
root = Path(sys.argv[1])
scan(Source(name="digits"), root / "cache", download=False)
print(scan(Source(name="set", path=root / "set"), root / "cache", download=False).catalog.fingerprint)
print(*{"PIL", "torch", "sklearn", "scipy", "pandas"} & sys.modules.keys())
"""
    fingerprint = load("set").catalog.fingerprint
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert printed.split() == [fingerprint]


def test_a_file_changed_in_place_is_noticed_despite_its_size_and_mtime(save, load, images, files):
    before, status = load("set"), files[0].stat()
    while files[0].stat().st_ctime_ns == status.st_ctime_ns:
        save("set/0/0.bmp", images[11])
        os.utime(files[0], ns=(status.st_atime_ns, status.st_mtime_ns))
    expected = from_arrays(images[[11, *range(1, 10)]], np.arange(10) % 2)
    assert load("set").catalog.fingerprint == expected.catalog.fingerprint != before.catalog.fingerprint
    with pytest.raises(InputError, match=r"(?s)changed while in use.*0\.bmp"):
        before.read(range(10))


@pytest.mark.parametrize("kept", [0, 32, 500, -1])
def test_a_truncated_cache_file_is_redone(tmp_path, load, files, kept):
    fingerprint = load("set").catalog.fingerprint
    (cached,) = (tmp_path / "cache").iterdir()
    whole = cached.read_bytes()
    cached.write_bytes(whole[:kept])
    assert load("set").catalog.fingerprint == fingerprint
    assert cached.read_bytes() == whole


def test_simultaneous_scans_agree_and_leave_one_private_file(tmp_path, load, files):
    with ThreadPoolExecutor(4) as pool:
        assert len({dataset.catalog.fingerprint for dataset in pool.map(load, ["set"] * 4)}) == 1
    assert len(list((tmp_path / "cache").iterdir())) == 1
    assert (tmp_path / "cache").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("groups", [None, np.arange(12) // 3])
def test_a_catalog_survives_as_bytes(images, groups):
    catalog = from_arrays(images, list("aé") * 6, groups).catalog
    restored = Catalog.from_bytes(catalog.to_bytes())
    for field, value in vars(catalog).items():
        assert type(getattr(restored, field)) is type(value)
        np.testing.assert_equal(getattr(restored, field), value)


def test_the_fingerprint_follows_pixels_labels_and_groups(images):
    labels = np.arange(12) % 2
    datasets = [
        from_arrays(images, labels),
        from_arrays(images ^ 1, labels),
        from_arrays(images, 1 - labels),
        from_arrays(images, labels + 1),
        from_arrays(images, labels, groups=np.arange(12) // 2),
        from_arrays(images, labels, groups=np.arange(12) // 3),
        from_arrays(images, labels, image_size=6),
    ]
    assert len({dataset.catalog.fingerprint for dataset in datasets}) == len(datasets)
