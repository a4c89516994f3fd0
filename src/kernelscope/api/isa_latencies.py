"""Measuring a GPU's latencies for a spec."""

from pathlib import Path

import msgspec

from kernelscope.core.errors import KernelscopeError, Progress, silent
from kernelscope.core.files import StrPath
from kernelscope.core.outputs import Folder
from kernelscope.isa import store
from kernelscope.isa.codec import Codec
from kernelscope.isa.results import Measured
from kernelscope.isa.spec import Latencies


def measure_isa(spec: StrPath, *, progress: Progress = silent) -> Measured:
    """Measure latencies on this machine's GPU, and add them to a spec and its reference, in place of earlier ones."""
    from kernelscope.latency.bench import Bench
    from kernelscope.latency.gpu import open_gpu
    from kernelscope.latency.measurement import measure
    from kernelscope.report import isa_pages

    path = Path(spec) / store.FILE_NAME if Path(spec).is_dir() else Path(spec)
    known, has_pages = store.read_spec(path), path.name == store.FILE_NAME
    Folder(path.parent).check_writable()
    Folder(path.parent).check(path.name, store.MARK)
    if has_pages:
        isa_pages.check_reference(path.parent)
    gpu, run = open_gpu(known.arch)
    rows = list(measure(Bench(Codec(known), run), progress))
    if not rows:
        raise KernelscopeError("no latency could be measured, and the spec was left as it is")
    progress("Writing the spec and its reference")
    measured = msgspec.structs.replace(known, latencies=Latencies(gpu, tuple(rows)))
    store.write_spec(path, measured)
    if has_pages:
        isa_pages.write_reference(path.parent, measured)
    return Measured(known.arch, gpu, path, rows)
