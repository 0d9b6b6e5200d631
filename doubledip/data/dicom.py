"""DICOM files, shown as a viewer shows them: rescaled, windowed, and with white for high values."""

from __future__ import annotations

from collections.abc import Callable
from typing import IO, TYPE_CHECKING

import numpy as np

from doubledip.data.source import Picture
from doubledip.errors import InputError

if TYPE_CHECKING:
    from pydicom import Dataset

#: Without a window, a CT image shows these Hounsfield units as its 12 bits.
HOUNSFIELD = (-1024, 3071)


def is_dicom(file: IO[bytes]) -> bool:
    file.seek(128)
    found = file.read(4) == b"DICM"
    file.seek(0)
    return found


def read_dicom(file: IO[bytes], check_size: Callable[[int, int], None]) -> Picture:
    from pydicom import dcmread
    from pydicom.pixels import apply_color_lut, pixel_array

    try:
        tags = dcmread(file)
        if "Rows" not in tags:
            raise InputError("this DICOM file holds no image")
        check_size(tags.Rows, tags.Columns)
        values = pixel_array(tags, index=0)
        if tags.PhotometricInterpretation == "PALETTE COLOR":
            values = apply_color_lut(values, tags)[..., :3]
        elif values.ndim == 2:
            values = _grey(values, tags)[..., None]
        return Picture(values, patient=str(tags.get("PatientID") or ""))
    except InputError:
        raise
    except Exception as error:  # pydicom raises many kinds for a damaged file, or for a missing decoder.
        raise InputError(f"this DICOM file cannot be decoded ({' '.join(str(error).split())})") from error


def _grey(stored: np.ndarray, tags: Dataset) -> np.ndarray:
    from pydicom.pixels import apply_modality_lut

    values = apply_modality_lut(stored, tags)
    if tags.get("WindowWidth") or tags.get("VOILUTSequence"):
        shown, white = _windowed(values, tags), 1
    elif tags.get("Modality") == "CT" or float(tags.get("RescaleIntercept") or 0) <= -1000:
        shown, white = (np.rint(values).clip(*HOUNSFIELD) - HOUNSFIELD[0]).astype(np.uint16), 4095
    elif values.min() >= 0 and values.max() <= 65535 and (values == np.rint(values)).all():
        white = 2 ** max(tags.BitsStored, int(values.max()).bit_length()) - 1
        shown = values.astype(np.uint8 if white <= 255 else np.uint16)
    else:
        # Units with no fixed range, such as PET's.
        values = values.astype(np.float32)
        shown, white = (values - values.min()) / (np.ptp(values) or 1), 1
    return white - shown if tags.PhotometricInterpretation == "MONOCHROME1" else shown


def _windowed(values: np.ndarray, tags: Dataset) -> np.ndarray:
    """Through the file's first window or look-up table, from 0 to 1."""
    from pydicom.pixels import apply_voi, apply_windowing

    if tags.get("VOILUTSequence"):
        white = 2 ** tags.VOILUTSequence[0].LUTDescriptor[2] - 1
        return (apply_voi(np.rint(values).astype(np.int64), tags) / white).astype(np.float32)
    with np.errstate(over="ignore"):
        black, white = apply_windowing(np.array([-1e30, 1e30]), tags)
        return ((apply_windowing(values, tags) - black) / (white - black)).astype(np.float32)
