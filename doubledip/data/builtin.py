"""The datasets that have names: their official layouts, and their download through torchvision."""

import csv
import importlib.util
import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from doubledip.data.arrays import ImageBlocks, list_arrays, with_class_names
from doubledip.data.decoding import ImageFiles
from doubledip.data.source import Listing, Shape, Source, some
from doubledip.errors import InputError


@dataclass(frozen=True)
class BuiltIn:
    records: int
    classes: int
    shape: Shape
    #: Lists the official layout at or near a folder, or gives None if that is not what it holds.
    layout: Callable[[Path, Source], Listing | None]
    #: The class in `torchvision.datasets` that downloads it; None if it is installed already.
    downloader: str | None = None


def list_built_in(source: Source, cache: Path, *, download: bool) -> Listing | None:
    """Our own copy of the dataset, or None if there is none yet and none may be downloaded."""
    known, folder = BUILT_IN[source.name], cache / source.name
    if known.downloader and not folder.exists():
        if not download:
            return None
        _download(source.name, known.downloader, folder)
    if (listing := known.layout(folder, source)) is None:
        raise _incomplete(source, [f"everything in {folder}"])
    return listing


def _download(name: str, downloader: str, folder: Path) -> None:
    """The folder appears only once it is whole: torchvision itself accepts a half-extracted one."""
    from filelock import FileLock
    from torchvision import datasets

    with FileLock(folder.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        if folder.exists():
            return
        try:
            getattr(datasets, downloader)(Path(scratch, name), download=True)
        except Exception as error:  # urllib, gdown, tarfile and zipfile share no base class.
            raise InputError(
                f"the download failed ({error}); fetch it another way and pass --data {name}=PATH"
            ) from error
        Path(scratch, name).rename(folder)


def _incomplete(source: Source, missing: list[str]) -> InputError:
    return InputError(
        f"this copy is incomplete; extract it again, or pass a whole one with --data {source.name}=PATH. "
        "Missing or damaged:" + some(missing)
    )


def _digits(folder: Path, source: Source) -> Listing | None:
    if source.path:
        return None
    # The file behind `load_digits`, because importing scikit-learn takes longer than all of `plan`.
    package = importlib.util.find_spec("sklearn")
    file = Path(str(package and package.origin)).parent / "datasets/data/digits.csv.gz"
    table = np.loadtxt(file, delimiter=",")
    pixels = ImageBlocks.of(np.rint(table[:, :-1].reshape(-1, 8, 8) * 255 / 16).astype(np.uint8))
    return replace(list_arrays(pixels, table[:, -1], {}), files=[file])


class _ArraysOnly(pickle.Unpickler):
    """CIFAR-10 is published as pickles. This one builds arrays and can call nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {"_reconstruct": np.empty(0).__reduce__()[0], "ndarray": np.ndarray, "dtype": np.dtype}
        if module.partition(".")[0] != "numpy" or name not in allowed:
            raise pickle.UnpicklingError(f"{module}.{name} is not part of an array")
        return allowed[name]


def _cifar_entry(file: Path, entry: bytes, source: Source) -> Any:
    try:
        with file.open("rb") as stream:
            return _ArraysOnly(stream, encoding="bytes").load()[entry]
    except (FileNotFoundError, EOFError, KeyError, pickle.UnpicklingError) as error:
        raise _incomplete(source, [str(file)]) from error


def _cifar_blocks(batches: list[Path], source: Source) -> Iterator[np.ndarray]:
    return (_cifar_entry(batch, b"data", source).reshape(-1, 3, 32, 32) for batch in batches)


def _cifar10(root: Path, source: Source) -> Listing | None:
    folder = root / "cifar-10-batches-py"
    if not folder.is_dir():
        folder = root
        if not any(folder.glob("data_batch_?")):
            return None
    meta, batches = folder / "batches.meta", [folder / f"data_batch_{number}" for number in range(1, 6)]
    labels = np.concatenate([_cifar_entry(batch, b"labels", source) for batch in batches])
    pixels = ImageBlocks((len(labels), 3, 32, 32), partial(_cifar_blocks, batches, source))
    classes = _cifar_entry(meta, b"label_names", source)
    listing = with_class_names(list_arrays(pixels, labels, {}), classes, indices=True)
    return replace(listing, files=[meta, *batches])


def _gtsrb(root: Path, source: Source) -> Listing | None:
    places = [
        root.joinpath(*parts[start:])
        for parts in (("gtsrb", "GTSRB", "Final_Training", "Images"), ("gtsrb", "GTSRB", "Training"))
        for start in range(len(parts) + 1)
    ]
    folder = next((place for place in places if any(place.glob("000??/?????_?????.ppm"))), None)
    if folder is None:
        return None
    annotated = any(folder.glob("000??/GT-*.csv"))
    paths, labels, tracks, missing = [], [], [], []
    for sign in sorted(folder.glob("000??")):
        names = {file.name for file in sign.glob("[0-9]*.ppm")}
        table = sign / f"GT-{sign.name}.csv"
        if table.is_file():
            rows = csv.reader(table.read_text(encoding="utf-8").splitlines()[1:], delimiter=";")
            missing += [str(sign / row[0]) for row in rows if row and row[0] not in names]
        elif annotated:
            missing.append(str(table))
        for name in sorted(names):
            paths.append(f"{sign}/{name}")
            labels.append(str(int(sign.name)))
            tracks.append(f"{sign.name}/{name.partition('_')[0]}")
    if missing:
        raise _incomplete(source, missing)
    groups = {"track": tracks} if source.group_by_track else {}
    return Listing(ImageFiles(paths), labels, files=paths, groups=groups, shape=BUILT_IN["gtsrb"].shape)


def _celeba(root: Path, source: Source) -> Listing | None:
    bases = [root / "celeba", root / "CelebA", root]
    if root.name in ("img_align_celeba", "Img", "Anno"):
        bases += root.parents[:2]
    tables = [(base, base / place / "identity_CelebA.txt") for base in bases for place in ("", "Anno")]
    base, table = next(((base, table) for base, table in tables if table.is_file()), (root, None))
    if table is None:
        if any((base / "img_align_celeba").is_dir() for base in bases):
            raise _incomplete(source, ["identity_CelebA.txt"])
        return None
    folder = base / "img_align_celeba"
    folder = next((f for f in (folder / folder.name, base / "Img" / folder.name) if f.is_dir()), folder)
    words = table.read_text(encoding="utf-8").split()
    if len(words) % 2:
        raise _incomplete(source, [str(table)])
    counts = Counter(words[1::2])
    chosen = set(sorted(counts, key=lambda who: (-counts[who], len(who), who))[: source.identities])
    photos = {
        f"{folder}/{file}": who for file, who in zip(words[::2], words[1::2], strict=True) if who in chosen
    }
    if missing := [path for path in photos if not Path(path).is_file()]:
        raise _incomplete(source, missing)
    paths = list(photos)
    return Listing(
        ImageFiles(paths), list(photos.values()), files=[table, *paths], shape=BUILT_IN["celeba"].shape
    )


BUILT_IN = {
    "digits": BuiltIn(1_797, 10, (8, 8), _digits),
    "cifar10": BuiltIn(50_000, 10, (32, 32), _cifar10, "CIFAR10"),
    "gtsrb": BuiltIn(26_640, 43, (32, 32), _gtsrb, "GTSRB"),
    "celeba": BuiltIn(4_500, 150, (128, 128), _celeba, "CelebA"),
}
