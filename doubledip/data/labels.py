"""Labels as classes: spellings of one name are merged, and doubtful classes are named."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from doubledip.data.source import a_few

#: These stand for a missing label in any form of data.
NO_LABEL = re.compile(r"\?*|(?i:null|nan|#?n/a|<na>)")
#: These may stand for a missing label, or may be a real class.
DOUBTFUL = re.compile(r"(?i:na|none|unknown|unk|unlabell?ed|missing|undefined|tbd|-1)")


def tidy(name: str) -> str:
    """With one spelling of each accent, single spaces, and no control characters or colour codes."""
    visible = re.sub(r"\x1b\[[\d;]*m|(?!\s)[\x00-\x1f\x7f-\x9f\u200b\ufeff]", "", name)
    return " ".join(unicodedata.normalize("NFC", visible).split())


def essence(name: str) -> str:
    """What is left of a name without case, quotes, closing punctuation, joining marks or leading zeros."""
    name = unicodedata.normalize("NFKC", tidy(name)).casefold()
    name = "".join(letter for letter in name if unicodedata.category(letter) != "Cf")
    name = re.sub(r"[_\s]+|(?<=[^\W\d])-(?=[^\W\d])", " ", name).lstrip("\"'‘“ ").rstrip("\"'’”.,;: ") or name
    return name.lstrip("0") or "0" if name.isdecimal() else name


def all_integers(names: Iterable[str]) -> bool:
    return all(re.fullmatch(r"-?[0-9]+", name) for name in names)


def class_names(labels: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The class of each label, which is its most common spelling, or "" for no label; and the changes."""
    counts = Counter(labels)
    classes, warnings = dict.fromkeys(counts, ""), []
    known = sorted(
        (label for label in counts if not NO_LABEL.fullmatch(tidy(label))), key=lambda x: (-counts[x], x)
    )
    # Single letters keep their case, since "a" and "A" are two classes of handwriting.
    for spellings in _alike(known, lambda label: tidy(label) if len(tidy(label)) == 1 else essence(label)):
        classes |= dict.fromkeys(spellings, tidy(spellings[0]))
        if len(set(map(tidy, spellings))) > 1:
            warnings.append(f'the labels {_quoted(spellings)} are read as one class, "{tidy(spellings[0])}"')
    if missing := sorted(counts.keys() - known):
        left_out = sum(counts[label] for label in missing)
        warnings.append(
            f"{_quoted(missing)} is no label, so the images that have it are left out ({left_out:,})"
        )
    return classes, warnings


def number_classes(names: Sequence[str]) -> tuple[tuple[str, ...], np.ndarray]:
    """The distinct names in canonical order, and each name's place among them."""
    distinct = sorted(set(names))
    if all_integers(distinct):
        distinct.sort(key=int)
    place = {name: number for number, name in enumerate(distinct)}
    return tuple(distinct), np.fromiter((place[name] for name in names), np.int64)


def class_warnings(classes: Sequence[str], labels: np.ndarray) -> list[str]:
    warnings = [
        f"the classes {_quoted(names)} have nearly the same name; if they are one class, spell them alike"
        for names in _alike(classes, lambda name: re.sub(r"[^\w+-]", "", essence(name)) or name)
        if len(names) > 1
    ]
    if len(classes) == 1:
        warnings.append(f'every image is in the class "{classes[0]}", and training needs two classes or more')
    if doubtful := [name for name in classes if DOUBTFUL.fullmatch(name)]:
        warnings.append(f"{_quoted(doubtful)} is read as a class; if it means no label, remove those images")
    if single := [name for name, count in zip(classes, np.bincount(labels), strict=True) if count == 1]:
        warnings.append(f"a class of one image cannot be both learnt and tested: {_quoted(single)}")
    return warnings


def _alike(names: Iterable[str], key: Callable[[str], str]) -> list[list[str]]:
    found = defaultdict(list)
    for name in names:
        found[key(name)].append(name)
    return list(found.values())


def _quoted(names: Sequence[str]) -> str:
    return a_few([f'"{name}"' for name in names], 10)
