"""Write docs/api.md from the docstrings of doubledip's public names. A test checks that the page is current.

python docs/write_api.py
"""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path

import doubledip
from doubledip.attacks.oracles import GradientOracle, LabelOracle, ScoreOracle
from doubledip.serving.protected import ProtectedModel

PAGE = Path(__file__).with_name("api.md")
#: Classes that users are handed, but never make themselves.
HANDED = (ProtectedModel, LabelOracle, ScoreOracle, GradientOracle)
OPENING = """# Python API

<!-- Written by docs/write_api.py from the docstrings. Edit those, and run it again. -->

Everything here but the last four classes is an attribute of `doubledip`. The verbs raise
`doubledip.InputError` on bad input, and share these arguments:

| Argument | Meaning |
| --- | --- |
| `sweep` | A [sweep file](sweeps.md), the same settings as a dict, or a shipped or stored sweep's name |
| `overrides` | What `--set` gives: `{"grid.seed": [0, 1]}` or `["grid.seed=[0, 1]"]` |
| `**places` | `home`, `store` and `tracking_uri`: [where the work lies](sweeps.md#commands) |
"""


def signature(function: ast.FunctionDef) -> str:
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    is_property = any("property" in ast.unparse(each) for each in function.decorator_list)
    arguments = ast.unparse(function.args).removeprefix("self").removeprefix(", ")
    return function.name if is_property else f"{function.name}({arguments})"


def members(kind: ast.ClassDef, lines: list[str]) -> Iterator[str]:
    """Each documented method, and each field with the `#:` comment above it."""
    for node in kind.body:
        if isinstance(node, ast.FunctionDef) and node.name[0] != "_" and ast.get_docstring(node):
            yield f"- `{signature(node)}`: {' '.join(ast.get_docstring(node).split())}"
        elif isinstance(node, ast.AnnAssign):
            comment, line = [], node.lineno - 2
            while lines[line].lstrip().startswith("#:"):
                comment.insert(0, lines[line].strip().removeprefix("#: "))
                line -= 1
            yield f"- `{ast.unparse(node.target)}`" + (f": {' '.join(comment)}" if comment else "")


def section(public: object) -> str:
    source = textwrap.dedent(inspect.getsource(public))
    (node,) = ast.parse(source).body
    text = ast.get_docstring(node)
    assert text, f"{node.name} has no docstring"
    if isinstance(node, ast.FunctionDef):
        call = textwrap.fill(signature(node), 100, subsequent_indent="    ")
        return f"### {node.name}\n\n```text\n{call}\n```\n\n{text}\n"
    listed = [textwrap.fill(each, 115, subsequent_indent="  ") for each in members(node, source.splitlines())]
    return "\n".join([f"### {node.name}\n\n{text}\n", *listed, ""]).rstrip() + "\n"


def page() -> str:
    public = [getattr(doubledip, name) for name in doubledip.__all__]
    verbs = [each for each in public if inspect.isfunction(each)]
    classes = [*(each for each in public if inspect.isclass(each)), *HANDED]
    return "\n".join([OPENING, "## Verbs\n", *map(section, verbs), "## Classes\n", *map(section, classes)])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
