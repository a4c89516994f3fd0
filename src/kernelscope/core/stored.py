"""JSON, versioned JSON files, and the TOML tables that ship with the package."""

import json
import math
import re
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import msgspec

from kernelscope.core.errors import InputError
from kernelscope.core.files import read_text

T = TypeVar("T")

_LIMIT_MIB = 1024
# How Python holds the bytes of a file's name that are not UTF-8. msgspec neither writes nor reads them.
_RAW_BYTE = re.compile(rb"\\udc[89a-f]")


def to_json(value: object, *, indent: int | None = None, order: Literal["sorted"] | None = None) -> bytes:
    """Encode a value, with null for NaN. A byte of a path that is not UTF-8 becomes an escape, as in `json`."""
    try:
        text = msgspec.json.encode(value, enc_hook=str, order=order)
    except UnicodeEncodeError:
        plain = msgspec.to_builtins(value, enc_hook=str, order=order)
        return json.dumps(_without_nan(plain), indent=indent).encode()
    return text if indent is None else msgspec.json.format(text, indent=indent)


def from_json(text: bytes, decoder: msgspec.json.Decoder[T]) -> T:
    """Decode what `to_json` gave."""
    try:
        return decoder.decode(text)
    except msgspec.DecodeError:
        if not _RAW_BYTE.search(text):
            raise
    try:
        value: T = msgspec.convert(json.loads(text), decoder.type, str_keys=True)
    except ValueError as error:
        raise msgspec.DecodeError(str(error)) from None
    return value


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


class _Header(msgspec.Struct):
    format: str = ""
    version: int = 0


@dataclass(frozen=True)
class StoredFormat(Generic[T]):
    """One kind of JSON file: an object of type `schema`, headed by `format` and `version`."""

    noun: str
    version: int
    schema: type[T]

    @property
    def mark(self) -> bytes:
        """A pattern for the start of such a file."""
        return rb'\{\s*"format": "kernelscope\.%b"' % self.noun.encode()

    def encode(self, value: T) -> bytes:
        """Give the file's content."""
        head = {"format": f"kernelscope.{self.noun}", "version": self.version}
        return to_json(head | msgspec.to_builtins(value), indent=1) + b"\n"

    def read(self, path: Path) -> T:
        """Load a value, or say what is wrong with the file."""
        text = read_text(path, _LIMIT_MIB, f"a {self.noun} file").encode()
        try:
            header = from_json(text, msgspec.json.Decoder(_Header))
            if header.format != f"kernelscope.{self.noun}":
                raise InputError(f"{path} is not a kernelscope {self.noun}")
            if header.version > self.version:
                raise InputError(
                    f"{path} is a {self.noun} of format version {header.version}, and this kernelscope "
                    f"reads up to {self.version}. Upgrade kernelscope"
                )
            return from_json(text, msgspec.json.Decoder(self.schema))
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{path} is a damaged {self.noun}: {error}") from None


def load_table(package: str, name: str, schema: type[T]) -> T:
    """Read a TOML table that lies in one of our packages."""
    return msgspec.toml.decode((files(package) / name).read_bytes(), type=schema)
