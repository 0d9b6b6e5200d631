"""A folder with one subfolder per class."""

import os
from pathlib import Path

from doubledip.data.images import FORMATS, ImageFiles
from doubledip.data.source import Listing, some
from doubledip.errors import InputError

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".ppm", ".pgm", ".pbm", ".pnm"),
    *(".bmp", ".gif", ".tif", ".tiff", ".webp"),
)
#: Images too, so passing over them as one does over notes would lose data unseen.
UNREADABLE = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".dcm", ".dng")
SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


def list_folder(root: Path) -> Listing:
    paths: list[str] = []
    labels: list[str] = []
    nested = False
    for folder, subfolders, files in os.walk(root, onerror=_raise, followlinks=True):
        subfolders[:] = sorted(filter(_visible, subfolders))
        names = sorted(
            name for name in files if _visible(name) and name.lower().endswith(SUFFIXES + UNREADABLE)
        )
        if not names:
            continue
        parts = Path(folder).relative_to(root).parts
        if not parts:
            raise InputError(
                "these images are in no class; move each into its class's subfolder:" + some(names)
            )
        nested |= len(parts) > 1
        paths += [f"{folder}{os.sep}{name}" for name in names]
        labels += parts[:1] * len(names)
    if not paths:
        raise InputError(
            f"it holds no images ({', '.join(FORMATS)}); give it one subfolder of them per class"
        )
    if unreadable := [path for path in paths if path.lower().endswith(UNREADABLE)]:
        raise InputError(
            "these images are in a format that is not read; convert them to PNG:" + some(unreadable)
        )
    if nested and {label.lower() for label in labels} <= SPLITS:
        raise InputError(
            f"its subfolders are splits, not classes; name one of them, such as {root / labels[-1]}"
        )
    return Listing(ImageFiles(paths), labels, files=paths)


def _visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir")


def _raise(error: OSError) -> None:
    raise error
