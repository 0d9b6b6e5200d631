"""Names and seeds that follow from everything that determines a piece of work."""

import hashlib
import json

from pydantic_core import to_jsonable_python


def key(*parts: object) -> str:
    """A stable hash of JSON values and settings objects."""
    text = json.dumps(parts, sort_keys=True, default=to_jsonable_python)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def seed_of(*parts: object) -> int:
    """A 60-bit seed for the random choices of the work that `parts` name."""
    return int(key(*parts)[:15], 16)
