"""Deriving NVIDIA's instruction encodings, and using them."""

import hashlib
import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import msgspec

from kernelscope.core.atomic import is_stream
from kernelscope.core.errors import InputError, Progress, silent
from kernelscope.core.files import StrPath, cache_folder, open_bytes
from kernelscope.core.outputs import Folder, check_outputs
from kernelscope.isa import code, store
from kernelscope.isa.codec import Codec
from kernelscope.isa.difference import SpecDifference, compare_specs
from kernelscope.isa.layout import Layout
from kernelscope.isa.nv_isa_solver import SchemaEntry
from kernelscope.isa.results import Seeded, Solved
from kernelscope.isa.solver import cache, seeds
from kernelscope.isa.solver.prober import open_prober
from kernelscope.isa.solver.session import Session
from kernelscope.isa.spec import Latencies
from kernelscope.isa.verification import Verification, verify

_MOST_FILTERED_MNEMONICS = 100
_OPERAND_KIND = re.compile(r"(U?[RP]|F?I|SR|B)*|.*[\[\]].*")


def solve_isa(
    arch: str,
    output: StrPath,
    *,
    cache_file: StrPath | None = None,
    cores: int | None = None,
    only: Sequence[str] = (),
    nvdisasm: StrPath | None = None,
    progress: Progress = silent,
) -> Solved:
    """Derive a target's encodings, and write isa.json and the HTML reference into the folder `output`.

    `only` keeps the forms whose key in isa.json holds one of these texts, such as `IMAD` or `FADD_R_R_FI`.
    """
    from kernelscope.report import isa_pages

    folder, only = Path(output), [only] if isinstance(only, str) else only
    Folder(folder).check_writable()
    Folder(folder).check(store.FILE_NAME, store.MARK)
    isa_pages.check_reference(folder)
    _check_cache_file(cache_file, [folder / name for name in (store.FILE_NAME, "index.html", "mnemonics")])
    if only and _is_whole(folder / store.FILE_NAME):
        raise InputError(
            f"{folder} holds a whole spec, which a filtered one would replace. Choose another output"
        )
    # The part of a text that can be judged before the operands are known.
    heads = ["" if _OPERAND_KIND.fullmatch(head := text.partition("_")[0]) else head for text in only or [""]]
    with _session(arch, cache_file, cores, nvdisasm, progress) as session:
        spec = session.solve(lambda name: any(head in name for head in heads))
        seed_count = len(session.cache.seeds())
    if only:
        keyed = ((SchemaEntry(Layout(encoding)).key, encoding) for encoding in spec.encodings)
        kept = tuple(encoding for key, encoding in keyed if any(text in key for text in only))
        spec = msgspec.structs.replace(spec, encodings=kept)
    if not spec.encodings:
        raise InputError(
            f"no form of {spec.arch} has {' or '.join(only)} in its key. Try one like IMAD or FADD_R_R_FI"
        )
    spec = msgspec.structs.replace(spec, latencies=_latencies_at(folder / store.FILE_NAME, spec.arch))
    progress("Writing the spec and its reference")
    store.write_spec(folder / store.FILE_NAME, spec)
    isa_pages.write_reference(folder, spec)
    found = spec.encodings
    counts = len({e.mnemonic for e in found}), len({e.form for e in found}), len(found)
    unproven = sorted({encoding.form for encoding in found if encoding.unproven})
    return Solved(spec.arch, spec.nvdisasm, folder, session.cache.path, seed_count, *counts, unproven)


def seed_isa(
    arch: str,
    *code_files: StrPath,
    mutate: bool = False,
    cache_file: StrPath | None = None,
    cores: int | None = None,
    nvdisasm: StrPath | None = None,
    progress: Progress = silent,
) -> Seeded:
    """Find the opcodes ahead of a solve. Add seeds from compiled code, and with `mutate` from crosses."""
    _check_cache_file(cache_file, map(Path, code_files))
    with _session(arch, cache_file, cores, nvdisasm, progress) as session:
        before, target = len(session.cache.seeds()), session.prober.arch
        words = seeds.add_compiled(session, _words(code_files, target, progress))
        words += seeds.add_crossovers(session) if mutate else 0
        forms = [len(task.info.examples) for task in session.discover()]
        new = len(session.cache.seeds()) - before
        return Seeded(target, session.cache.path, words, new, len(forms), sum(forms))


def open_isa(spec: StrPath) -> Codec:
    """Load a spec, from its folder or its isa.json. The result has `arch`, `encode(line)` and `decode(word)`."""
    return Codec(store.read_spec(Path(spec)))


def verify_isa(
    spec: StrPath,
    *code_files: StrPath,
    cross_check: bool = False,
    nvdisasm: StrPath | None = None,
    progress: Progress = silent,
) -> Verification:
    """Decode and encode again every instruction of these files. `cross_check` also asks nvdisasm about each."""
    codec = open_isa(spec)
    prober = open_prober(codec.arch, nvdisasm) if cross_check or nvdisasm else None
    return verify(codec, _words(code_files, codec.arch, progress), prober)


def diff_isa(a: StrPath, b: StrPath) -> SpecDifference:
    """Tell what changed from one spec to another."""
    return compare_specs(store.read_spec(Path(a)), store.read_spec(Path(b)))


def _words(paths: Sequence[StrPath], arch: str, progress: Progress) -> Iterator[list[int]]:
    if paths:
        progress(f"Reading the code for {arch}")
    return chain.from_iterable(code.read_words(Path(path), arch) for path in paths)


def _check_cache_file(cache_file: StrPath | None, others: Iterable[Path]) -> None:
    if cache_file is None:
        return
    if is_stream(path := Path(cache_file)):
        raise InputError(f"{path} is a pipe or a device, and the cache is read again. Name a file")
    if not _is_foreign(path):
        check_outputs([path], others)


@contextmanager
def _session(
    arch: str, cache_file: StrPath | None, cores: int | None, nvdisasm: StrPath | None, progress: Progress
) -> Iterator[Session]:
    """Open the cache. nv_isa_solver's is only read: ours then lies in the cache folder, named after it."""
    prober = open_prober(arch, nvdisasm)
    given = None if cache_file is None else Path(cache_file)
    name = f"{prober.arch}-{prober.version}"
    imported = code.read_nv_isa_solver_cache(given) if given and _is_foreign(given) else {}
    if given and imported:
        name += "-" + hashlib.sha256(os.fsencode(given.resolve())).hexdigest()[:12]
    path = given if given and not imported else cache_folder("isa") / f"{name}.sqlite"
    with cache.open_cache(path, prober) as opened:
        session = Session(prober, opened, cores or len(os.sched_getaffinity(0)), progress)
        try:
            if given and imported:
                seeds.add_nv_isa_solver_cache(session, given, imported)
            yield session
        except KeyboardInterrupt:
            logging.getLogger(__name__).warning(
                "the work so far is in %s. Run the command again to resume", path
            )
            raise


def _is_whole(path: Path) -> bool:
    try:
        return (
            len({encoding.mnemonic for encoding in store.read_spec(path).encodings})
            > _MOST_FILTERED_MNEMONICS
        )
    except InputError:
        return False


def _latencies_at(path: Path, arch: str) -> Latencies | None:
    """Measuring took a GPU, so a spec that is solved again keeps its latencies."""
    try:
        old = store.read_spec(path)
    except InputError:
        return None
    return old.latencies if code.same_encodings(old.arch, arch) else None


def _is_foreign(path: Path) -> bool:
    if not path.exists():
        return False
    with open_bytes(path) as stream:
        return stream.read(len(cache.MAGIC)) not in (b"", cache.MAGIC)
