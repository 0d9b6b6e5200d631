"""What publishers call their splits, columns and arrays."""

import re
from collections.abc import Sequence

from doubledip.data.source import a_few
from doubledip.errors import InputError

SPLITS = {
    "train": ("train", "training", "trainval", "trn"),
    "validation": ("val", "valid", "validation", "validate", "dev"),
    "test": ("test", "testing", "tests", "tst", "eval", "evaluation", "holdout", "heldout"),
}
#: From the widest to the narrowest: a patient has lesions and studies.
GROUP_KINDS = (
    "patient|pat|pid|mrn",
    "subject|subj|participant|person",
    "case",
    "lesion",
    "study|exam",
    "video",
)
_IDENTIFIER = "id|uid|uuid|instanceuid|no|nr|num|number|name|code|key|index|idx|identifier|hash"


def plain(name: str) -> str:
    """Without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name).lower()


def words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_named(name: str) -> str | None:
    """The split that a name such as `training_set`, `seg_test` or `x_val` stands for."""
    stems = {re.sub(r"(?<=.)(set|data|images)$", "", word) for word in words(name)}
    return next((split for split, spellings in SPLITS.items() if stems.intersection(spellings)), None)


def splits_in(cells: Sequence[str]) -> list[str] | None:
    """Each cell's split, if they all name one, and some but not all are for training."""
    splits = {cell: split_named(cell) or "" for cell in set(cells)}
    found = set(splits.values())
    return [splits[cell] for cell in cells] if "" not in found and found > {"train"} else None


def group_columns(columns: Sequence[str], setting: str | None) -> list[str]:
    """The column that is set; or else one called `group`, and the widest that names a patient or the like."""
    if setting is not None:
        return [] if setting.lower() == "none" else [named_column(columns, setting, "group_column")]
    by_kind = ([column for column in columns if _names_a(kind, column)] for kind in GROUP_KINDS)
    widest = next(filter(None, by_kind), [])
    return widest + [column for column in columns if _names_a("group", column, prefixed=False)]


def _names_a(kind: str, column: str, *, prefixed: bool = True) -> bool:
    """`Patient ID`, `patients`, `id_patient` and `anon_patient_id` name a patient; `Patient Age` does not."""
    if re.fullmatch(f"(id)?({kind})({_IDENTIFIER})?s?", plain(column)):
        return True
    return prefixed and bool(re.search(f" ({kind}) ?(id|uid)s?$", " ".join(words(column))))


def is_group_folder(name: str) -> bool:
    return bool(re.fullmatch(rf"({'|'.join(GROUP_KINDS)})(id)?\d+", plain(name)))


def named_column(columns: Sequence[str], name: str, setting: str) -> str:
    """The column that a setting names, in any case and with any spacing."""
    matches = [name] if name in columns else [column for column in columns if plain(column) == plain(name)]
    if len(matches) != 1:
        raise InputError(f'{setting}: there is no "{name}"; name one of {listed_columns(columns)}')
    return matches[0]


def listed_columns(columns: Sequence[str]) -> str:
    return a_few([f'"{column}"' for column in columns], 40)
