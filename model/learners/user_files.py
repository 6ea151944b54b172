"""Loads the class or function that `file.py:Name` refers to. Only a user's own process does this, never a service."""

import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from xxhash import xxh3_64_hexdigest

from ocgl.schema.errors import Refused, quoted


@dataclass(frozen=True)
class Definition:
    """A name that a Python file defines, with the file's text as it was read.

    Unlike the class itself, it can be pickled for another process. It is a different one after the file is edited.
    """

    file: Path
    source: bytes
    name: str

    def load(self) -> Any:
        """Run the file, unless this process has done so already, and return what it defines under the name."""
        defined = vars(_module(self.file, self.source))
        if self.name not in defined:
            raise Refused(f"{self.file} defines nothing named {quoted(self.name)}.")
        return defined[self.name]


def read_reference(reference: Any) -> Any:
    """Return the `Definition` that a text of the form `file.py:Name` refers to, and any other value unchanged."""
    if not isinstance(reference, str):
        return reference
    if reference.endswith(".py"):
        raise Refused(f"Name the class as well as its file, as in {quoted(f'{reference}:Name')}.")
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py"):
        return reference
    path = Path(file).expanduser()
    if not path.is_file():
        raise Refused(f"There is no file {quoted(file)}.")
    return Definition(path.resolve(), path.read_bytes(), name)


@cache
def _module(file: Path, source: bytes) -> ModuleType:
    """Run a file's text as a module, which may import the files beside it."""
    module = ModuleType(f"{file.stem}_{xxh3_64_hexdigest(bytes(file) + source)}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # PyG looks up the module of each layer's class here
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    exec(compile(source, file, "exec"), vars(module))
    return module
