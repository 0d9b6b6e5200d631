"""Names for settings in plain words, which need no knowledge of the paper."""

from collections.abc import Collection, Sequence

from doubledip.pipeline.rows import Param, Row, grouped, varying

#: What a name always says, even if all the settings agree in it.
ALWAYS_NAMED = ("model", "frozen", "defense", "sigma")
_PHRASES = {"size": "{} images", "resolution": "{} px", "threshold": "{} threshold"}
_BY_VALUE_ALONE = ("sweep", "model", "backbone", "dataset")


def named_params(rows: Sequence[Row]) -> list[str]:
    """The params that tell these rows' settings apart."""
    differing = set(varying(rows)) - {"seed"}
    # Each backbone has a resolution of its own, which its name then stands for.
    backbones = grouped(rows, lambda row: row.params.get("backbone")).values()
    if not any("resolution" in varying(each) for each in backbones):
        differing.discard("resolution")
    params = dict.fromkeys(name for row in rows for name in row.params)
    return [name for name in params if name in differing or name in ALWAYS_NAMED]


def describe(row: Row, named: Collection[str]) -> str:
    """`head only + dp(8), noise 0.02, 500 images`. What usually differs comes first."""
    params = {name: value for name, value in row.params.items() if name in named}
    frozen, defense, sigma = params.pop("frozen", None), params.pop("defense", "none"), params.pop("sigma", 0)
    training = [] if frozen is None else [_trained(frozen)]
    training += [] if defense == "none" else [str(defense)]
    parts = [str(params.pop("model", "")), " + ".join(training), f"noise {_text(sigma)}" if sigma else ""]
    parts += [phrase(name, value) for name, value in params.items()]
    return printable(", ".join(filter(None, parts)))


def shared_params(rows: Sequence[Row]) -> list[str]:
    """What all the rows have in common and no name says, each as a phrase."""
    left_out = {*varying(rows), *ALWAYS_NAMED}
    params = rows[0].params if rows else {}
    return [printable(phrase(name, value)) for name, value in params.items() if name not in left_out]


def phrase(name: str, value: Param) -> str:
    if name in _BY_VALUE_ALONE:
        return str(value)
    return _PHRASES[name].format(value) if name in _PHRASES else f"{name} {_text(value)}"


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def _trained(frozen: Param) -> str:
    words = {"scratch": "from scratch", "head": "head only", "0": "nothing frozen"}
    layers = "of the layers" if "%" in str(frozen) else "layers"
    return words.get(str(frozen), f"first {frozen} {layers} frozen")


def _text(value: Param) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)
