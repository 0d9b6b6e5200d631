"""Users' own Python files, which settings name as `FILE.py:NAME`.

A file is identified by its content. `pin` turns the typed reference into `DIGEST.py:NAME`, which goes into
the names of stored work and means the same on every machine. Another process can `load` that once it has
been given the source through `register`.
"""

import hashlib
import linecache
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from doubledip.errors import InputError, suggest

_MODULE_PREFIX = "doubledip_user_"


@dataclass(frozen=True)
class UserFile:
    #: Where it was read from. Errors and tracebacks show this, and it is the module's `__file__`.
    path: str
    source: str

    @property
    def name(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()[:32] + ".py"


_files: dict[str, UserFile] = {}
_importing = threading.RLock()


def is_reference(name: str) -> bool:
    return re.fullmatch(r".+\.py:\w+", name) is not None


def file_of(reference: str) -> str:
    return reference.rpartition(":")[0]


def register(file: UserFile) -> str:
    """Make the file known to this process, without running it, and return its name."""
    _files[file.name] = file
    return file.name


def registered(name: str) -> UserFile:
    return _files[name]


def pin(reference: str, folder: Path | None = None) -> str:
    """Read the file that a user's reference names, starting from `folder` or the working directory."""
    typed, _, name = reference.rpartition(":")
    if typed in _files:
        return reference
    path = Path(folder or "", Path(typed.replace("\\", "/")).expanduser()).absolute()
    try:
        return f"{register(UserFile(str(path), path.read_text(encoding='utf-8-sig')))}:{name}"
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} cannot be read ({error}); name a Python file saved as UTF-8") from None


def shown(pinned: str) -> str:
    """A pinned reference as its user knows it."""
    file, _, name = pinned.rpartition(":")
    return f"{Path(_files[file].path).name}:{name}"


def load(pinned: str) -> Any:
    """Run the file, once in each process, and return what it defines under the name."""
    file, _, name = pinned.rpartition(":")
    defined = {key: value for key, value in vars(import_file(file)).items() if not key.startswith("__")}
    if name not in defined:
        raise InputError(f'{_files[file].path} does not define "{name}"; {suggest(name, defined)}')
    return defined[name]


def import_file(name: str) -> ModuleType:
    file, module_name = _files[name], _MODULE_PREFIX + name.removesuffix(".py")
    with _importing:
        if module_name not in sys.modules:
            module = sys.modules[module_name] = ModuleType(module_name)
            module.__file__ = file.path
            # Tracebacks then show its lines even on a machine that does not have the file.
            linecache.cache[file.path] = (len(file.source), None, file.source.splitlines(True), file.path)
            try:
                with blaming(file.path):
                    exec(compile(file.source, file.path, "exec"), vars(module))
            except InputError:
                del sys.modules[module_name]
                raise
        return sys.modules[module_name]


def defining_file(kind: type) -> str | None:
    """The name of the user's file that defines this class; None for any other class."""
    module = kind.__module__
    return f"{module.removeprefix(_MODULE_PREFIX)}.py" if module.startswith(_MODULE_PREFIX) else None


@contextmanager
def blaming(where: str) -> Iterator[None]:
    """Report whatever a user's code raises as bad input."""
    try:
        yield
    except (ImportError, FileNotFoundError) as error:
        raise InputError(
            f"{where} raised {type(error).__name__}: {error}; the file travels alone, so import only "
            "installed packages, and give a backbone's weights under `weights`"
        ) from error
    except Exception as error:
        raise InputError(f"{where} raised {type(error).__name__}: {error}; correct it") from error
