"""The errors that users meet."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """The user must change something. The message says where, what and what to do."""


class TrainingDiverged(RuntimeError):
    """The loss or the weights stopped being finite; the same settings will do so again."""


class SelfCheckFailed(RuntimeError):
    """An attack did better than `protect` had proven possible, so no model was written."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The remedy for a misspelt name: the nearest known one, or else all of them."""
    choices = sorted(known)
    by_lower_case = {choice.lower(): choice for choice in choices}
    if near := difflib.get_close_matches(name.lower(), by_lower_case, n=1):
        return f'did you mean "{by_lower_case[near[0]]}"?'
    return "use one of " + ", ".join(choices)
