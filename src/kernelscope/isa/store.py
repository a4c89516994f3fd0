"""isa.json: nv_isa_solver's schema, with all that we know of each form under the key `kernelscope`.

Programs written for that schema take every key at the top for a form, so the version stands in each entry.
"""

from functools import lru_cache
from pathlib import Path

import msgspec

from kernelscope.binary.cache import stamp_of
from kernelscope.core.errors import InputError
from kernelscope.core.files import read_text
from kernelscope.core.outputs import Folder
from kernelscope.isa.codec import preference
from kernelscope.isa.ignored_bits import with_usual_values
from kernelscope.isa.layout import Layout
from kernelscope.isa.nv_isa_solver import SchemaEntry
from kernelscope.isa.spec import Encoding, Latencies, Spec, validation_error

FILE_NAME = "isa.json"
MARK = rb'\{\r?\n".*"kernelscope":\{"version":'
_VERSION = 1
_ADVICE = "Make one with: kernelscope isa solve --arch ARCH -o SPEC"
_LIMIT_MIB = 256


class _Extension(msgspec.Struct, omit_defaults=True):
    version: int
    arch: str
    nvdisasm: str
    encodings: msgspec.Raw
    # In the first entry alone.
    latencies: Latencies | None = None


class _Entry(msgspec.Struct):
    kernelscope: _Extension | None = None


def write_spec(path: Path, spec: Spec) -> None:
    """Store a spec, a form a line. Where encodings share a key, nv_isa_solver's fields describe the first."""
    forms: dict[str, tuple[SchemaEntry, list[Encoding]]] = {}
    for layout in sorted(map(Layout, spec.encodings), key=preference):
        form = SchemaEntry(layout)
        forms.setdefault(form.key, (form, []))[1].append(layout.encoding)
    encode, lines = msgspec.json.encode, []
    for at, (key, (form, encodings)) in enumerate(forms.items()):
        latencies = None if at else spec.latencies
        ours = _Extension(_VERSION, spec.arch, spec.nvdisasm, msgspec.Raw(encode(encodings)), latencies)
        lines.append(b"%b: %b" % (encode(key), encode({**form.entry(), "kernelscope": ours})))
    Folder(path.parent).write(path.name, b"{\n%b\n}\n" % b",\n".join(lines))


def read_spec(path: Path) -> Spec:
    """Load isa.json, or the one in a folder."""
    path = path / FILE_NAME if path.is_dir() else path
    if not path.exists():
        raise InputError(f"there is no spec at {path}. {_ADVICE}")
    return _read(path, stamp_of(path))


@lru_cache(2)
def _read(path: Path, stamp: bytes) -> Spec:
    """The `stamp` changes with the file, so a program that edits many kernels reads its spec once."""
    text = read_text(path, _LIMIT_MIB, "a spec")
    try:
        entries = msgspec.json.decode(text, type=dict[str, _Entry]).values()
        ours = [entry.kernelscope for entry in entries if entry.kernelscope]
        if not ours:
            raise InputError(
                f"{path} was not written by kernelscope, and lacks what encoding needs. {_ADVICE}"
            )
        if (version := max(entry.version for entry in ours)) > _VERSION:
            raise InputError(
                f"{path} is a spec of format version {version}, and this kernelscope reads up to {_VERSION}. "
                "Upgrade kernelscope"
            )
        decode = msgspec.json.Decoder(list[Encoding]).decode
        encodings = [encoding for entry in ours for encoding in decode(entry.encodings)]
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is a damaged spec, or none: {error}") from None
    if len({(entry.arch, entry.nvdisasm) for entry in ours}) > 1:
        raise InputError(f"{path} mixes the forms of several targets or versions of nvdisasm. {_ADVICE}")
    for encoding in encodings:
        if problem := validation_error(encoding):
            raise InputError(f"{path} is a damaged spec: in {encoding.shape[:80]}, {problem}")
    latencies = next((entry.latencies for entry in ours if entry.latencies), None)
    # The table of ignored bits may have grown since the spec was solved.
    return Spec(ours[0].arch, ours[0].nvdisasm, tuple(with_usual_values(encodings)), latencies)
