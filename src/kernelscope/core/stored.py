"""Versioned JSON files, and the TOML tables that ship with the package."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from kernelscope.core.errors import InputError
from kernelscope.core.files import read_text, write_atomic

T = TypeVar("T")

_LIMIT_MIB = 1024


class _Header(msgspec.Struct):
    format: str = ""
    version: int = 0


@dataclass(frozen=True)
class StoredFormat(Generic[T]):
    """One kind of JSON file: an object of type `schema`, headed by `format` and `version`."""

    noun: str
    version: int
    schema: type[T]

    def write(self, path: Path, value: T) -> None:
        """Store a value atomically."""
        whole = {"format": f"kernelscope.{self.noun}", "version": self.version, **msgspec.to_builtins(value)}
        write_atomic(path, msgspec.json.format(msgspec.json.encode(whole), indent=1) + b"\n")

    def read(self, path: Path) -> T:
        """Load a value, or say what is wrong with the file."""
        text = read_text(path, _LIMIT_MIB, f"a {self.noun} file")
        try:
            header = msgspec.json.decode(text, type=_Header)
            if header.format != f"kernelscope.{self.noun}":
                raise InputError(f"{path} is not a kernelscope {self.noun}")
            if header.version > self.version:
                raise InputError(
                    f"{path} is a {self.noun} of format version {header.version}, and this kernelscope "
                    f"reads up to {self.version}. Upgrade kernelscope"
                )
            return msgspec.json.decode(text, type=self.schema)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{path} is a damaged {self.noun}: {error}") from None


def load_table(package: str, name: str, schema: type[T]) -> T:
    """Read a TOML table that lies in one of our packages."""
    return msgspec.toml.decode((files(package) / name).read_bytes(), type=schema)
