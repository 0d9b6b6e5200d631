"""The files under a folder."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from doubledip.data.dicom import is_dicom
from doubledip.errors import InputError

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".ppm", ".pgm", ".pbm", ".pnm"),
    *(".bmp", ".gif", ".tif", ".tiff", ".webp", ".dcm", ".dicom", ".ima"),
)
#: Images too, so passing over them as one does over notes would lose data unseen.
UNREADABLE = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".dng")
SYSTEM_FILES = ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini", "DICOMDIR")


@dataclass(frozen=True)
class Tree:
    """Paths start at `root`, and are strings because pathlib is slow for 100,000 files."""

    root: Path
    images: list[str] = field(default_factory=list)
    #: Whatever is neither an image nor a folder that was entered.
    others: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)

    @property
    def subfolders(self) -> list[str]:
        return [folder for folder in self.folders if "/" not in folder]

    @cached_property
    def by_name(self) -> dict[str, list[str]]:
        """The images under their file names, both with and without the extension."""
        found = defaultdict(list)
        for path in self.images:
            name = path.rpartition("/")[2]
            found[name].append(path)
            if name.lower().endswith(SUFFIXES):
                found[name.rpartition(".")[0]].append(path)
        return dict(found)

    def under(self, subfolder: str) -> "Tree":
        start = f"{subfolder}/"
        inside = (
            [path.removeprefix(start) for path in paths if path.startswith(start)]
            for paths in (self.images, self.others, self.folders)
        )
        return Tree(self.root / subfolder, *inside)

    def full(self, paths: list[str]) -> list[str]:
        root = str(self.root)
        return [f"{root}/{path}" for path in paths]


def walk(root: Path) -> Tree:
    """Links are followed, but no folder is entered twice."""
    tree, entered = Tree(root), set()
    # Each folder, with the real places of those that lead to it.
    waiting: list[tuple[str, tuple[Path, ...]]] = [("", ())]
    while waiting:
        folder, above = waiting.pop()
        real = (root / folder).resolve()
        if any(place.is_relative_to(real) for place in above):
            raise InputError(f"{root / folder} is a link that leads in a loop, back to {real}; remove it")
        if real in entered:
            tree.others.append(folder)
            continue
        entered.add(real)
        tree.folders.extend([folder] if folder else [])
        inner = []
        for entry in sorted(os.scandir(root / folder), key=lambda entry: entry.name):
            path = f"{folder}/{entry.name}" if folder else entry.name
            if entry.name.startswith(".") or entry.name in SYSTEM_FILES:
                continue
            if entry.is_dir():
                inner.append((path, (*above, real)))
            else:
                (tree.images if _is_image(entry) else tree.others).append(path)
        waiting += reversed(inner)
    return tree


def _is_image(entry: os.DirEntry[str]) -> bool:
    if entry.name.lower().endswith(SUFFIXES + UNREADABLE):
        # A broken link counts, so that it is reported as a missing image.
        return entry.is_file() or not Path(entry).exists()
    # Scanners name DICOM files with no extension, or with a dotted number.
    if re.search(r"\.\d*[A-Za-z]\w*$", entry.name) or not entry.is_file():
        return False
    with Path(entry).open("rb") as file:
        return is_dicom(file)
