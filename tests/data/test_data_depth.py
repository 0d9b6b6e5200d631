"""Images of more than 8 bits, and DICOM."""

import struct
import zlib

import numpy as np
import pytest
from pictures import as_queried
from pydicom import Dataset, FileMetaDataset, uid

from doubledip.data import describe, from_arrays
from doubledip.errors import InputError

RAMP = np.arange(4096, dtype=np.uint16).reshape(64, 64)


def brightness(images):
    return images[..., 0] / np.iinfo(images.dtype).max


@pytest.mark.parametrize("bits", [10, 12])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_deep_files_keep_their_levels_and_are_served_as_they_were_trained(save, load, bits, suffix):
    ramp = RAMP % 2**bits
    paths = [save(f"set/a/0.{suffix}", ramp), save(f"set/b/1.{suffix}", ramp // 32)]
    dataset = load("set")
    images = dataset.read(np.argsort(dataset.catalog.positions))
    assert (dataset.catalog.bits, len(np.unique(images[0]))) == (bits, 2**bits)
    # The dark image stays dark, alone or in a batch: white is the dataset's.
    assert np.allclose(brightness(images), np.stack([ramp, ramp // 32]) / (2**bits - 1), atol=1e-5)
    assert np.array_equal(as_queried(paths[1:], (64, 64), bits), images[1:])
    assert np.array_equal(as_queried([(ramp // 32).tolist()], (64, 64), bits), images[1:])
    assert len(np.unique(load("set", image_size=48).read(range(2)))) > 256


@pytest.mark.parametrize("array", [RAMP, RAMP.astype(np.int16), RAMP / 4095])
def test_deep_arrays_keep_their_levels(array):
    assert np.allclose(brightness(from_arrays(array[None], [0]).read([0])), RAMP / 4095, atol=1e-5)


def test_deep_colour_keeps_its_low_bytes(tmp_path):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    colour = np.stack([RAMP, RAMP.T, 4095 - RAMP], axis=2)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 64, 64, 16, 2, 0, 0, 0))
    rows = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in colour)))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + rows + chunk(b"IEND", b""))
    assert np.allclose(as_queried([tmp_path / "a.png"], (64, 64), 12)[0] / 65535, colour / 4095, atol=1e-5)


def write_dicom(path, pixels, photometric="MONOCHROME2", bits=12, **tags):
    file = Dataset()
    file.file_meta = FileMetaDataset()
    file.SOPClassUID = uid.SecondaryCaptureImageStorage
    file.set_pixel_data(pixels, photometric, bits)
    file.update(tags)
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


@pytest.mark.parametrize(
    ("stored", "tags", "expected"),
    [
        (RAMP, {}, RAMP / 4095),
        (4095 - RAMP, {"photometric": "MONOCHROME1"}, RAMP / 4095),
        (RAMP // 2, {"RescaleSlope": 2, "RescaleIntercept": 1}, (RAMP | 1) / 4095),
        (RAMP, {"RescaleSlope": 1, "RescaleIntercept": -1024, "Modality": "CT"}, RAMP / 4095),
        (RAMP.astype(np.int16) - 1024, {"bits": 16, "Modality": "CT"}, RAMP / 4095),
        (
            RAMP,
            {
                "RescaleSlope": 1,
                "RescaleIntercept": -1024,
                "WindowCenter": [40.5, 0],
                "WindowWidth": [401, 9],
            },
            ((RAMP - 1024.0 + 160) / 400).clip(0, 1),
        ),
        (
            RAMP,
            {"photometric": "MONOCHROME1", "WindowCenter": 1024, "WindowWidth": 2048},
            1 - (RAMP / 2047).clip(0, 1),
        ),
    ],
)
def test_dicom_is_rescaled_windowed_and_inverted(tmp_path, stored, tags, expected):
    path = write_dicom(tmp_path / "a.dcm", stored, **tags)
    assert np.allclose(brightness(as_queried([path], (64, 64), 12)), expected, atol=1e-4)


def test_dicom_files_under_any_name_are_grouped_by_patient(tmp_path, load, images):
    for row, image in enumerate(images):
        name = ("{}.dcm", "IM{}", "1.2.840.{}")[row % 3].format(row)
        write_dicom(tmp_path / f"set/{row % 2}/{name}", image, "RGB", 8, PatientID=f"p{row // 4}")
    catalog = load("set").catalog
    assert (
        catalog.fingerprint == from_arrays(images, np.arange(12) % 2, np.arange(12) // 4).catalog.fingerprint
    )
    assert describe(catalog)["grouped_by"] == ["DICOM PatientID"]


def test_a_damaged_dicom_file_is_named(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", RAMP)
    path.write_bytes(path.read_bytes()[:-999])
    with pytest.raises(InputError, match=r"a\.dcm: this DICOM file cannot be decoded"):
        as_queried([path], (8, 8))
