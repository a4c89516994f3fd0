"""An analysis as one HTML file that works offline."""

import base64
import re
import zlib
from collections import defaultdict

import msgspec
import numpy as np

from kernelscope.advice.evidence import Evidence
from kernelscope.advice.trail import MAX_LISTINGS
from kernelscope.core.kernel_names import short_names
from kernelscope.core.stored import to_json
from kernelscope.isa.codec import Codec
from kernelscope.profile.analysis import Analysis
from kernelscope.profile.arrays import Array
from kernelscope.profile.attribution import shapes_label
from kernelscope.profile.budget.gpus import CAUSES
from kernelscope.profile.budget.idle import IDLE_CAUSES
from kernelscope.profile.timeline import Track
from kernelscope.report.assembly_page import view_of
from kernelscope.report.encodings import encodings_of
from kernelscope.report.page import render_page

MAX_TABLE_ROWS = 2000
_NAME_WIDTH = 70
_GEMMS_SHOWN = 100
_SHARES_SHOWN = 100
_GEMMS_OF_A_KERNEL = 20


def analysis_page(
    evidence: Evidence,
    template: str = "analysis.html",
    *,
    codec: Codec | None = None,
    **more: object,
) -> str:
    """Make the page, or one that extends it. Data is packed, so that no text of the user's stands in a script."""
    analysis, series, trail = evidence.analysis, evidence.series, evidence.trail
    gemms_of = defaultdict(list)
    for one in trail.gemms:
        for rank in one.ranks:
            gemms_of[rank].append(one)
    kernels = analysis.kernels[:MAX_TABLE_ROWS]
    columns = {**series.columns, "sample": series.sample}
    names = [kernel.display_name for kernel in analysis.kernels]
    labels = dict(
        zip((kernel.rank for kernel in analysis.kernels), short_names(names, _NAME_WIDTH), strict=True)
    )
    code = {f"kernel-{rank}": found for rank, found in trail.code.items()}
    code |= {f"winner-{number}": one.code for number, one in enumerate(evidence.winners)}
    rest = dict.fromkeys(("comparison", "operators", "modules", "lines", "collectives"))
    data = {
        "analysis": msgspec.structs.replace(analysis, kernels=kernels, dispatches=[], **rest),
        "names": labels,
        "lanes": series.lanes,
        "encodings": {
            key: encodings_of(found, codec)
            for key, found in code.items()
            if codec and not isinstance(found, str)
        },
        "winners": [one.gemm.ranks for one in evidence.winners],
        "tracks": [*map(_pack_track, series.tracks)],
        "causes": CAUSES,
        "trees": evidence.trees,
        "columns": {
            name: _pack(values, rising=name in ("id", "start", "sample")) for name, values in columns.items()
        },
        "values": {name: _pack(values) for name, values in series.metrics.items()},
    }
    return render_page(
        template,
        analysis=analysis,
        kernels=kernels,
        labels=labels,
        idle_causes=IDLE_CAUSES,
        has_clock=series.has_clock,
        plotted=len(series.columns["id"]),
        data=_deflate(to_json(data)),
        steps=evidence.steps,
        trail=trail,
        gemms=trail.gemms[:_GEMMS_SHOWN],
        gemms_of={rank: gemms[:_GEMMS_OF_A_KERNEL] for rank, gemms in gemms_of.items()},
        tuned=any(one.tuned for one in trail.gemms),
        code={key: found if isinstance(found, str) else view_of(found) for key, found in code.items()},
        winners=evidence.winners,
        winner_of={one.gemm.row.gemm: number for number, one in enumerate(evidence.winners)},
        notes=[_with_titles(note, analysis) for note in analysis.notes],
        trees=[*evidence.trees],
        thinned=series.thinned,
        shapes_label=shapes_label,
        most_rows=_SHARES_SHOWN,
        max_listings=MAX_LISTINGS,
        **more,
    )


def _with_titles(note: str, analysis: Analysis) -> str:
    """A metric's name is what -b and the JSON take. The page knows it only by its title."""

    def title(name: re.Match[str]) -> str:
        return f"“{analysis.metrics[name[0]].title}”" if name[0] in analysis.metrics else name[0]

    return re.sub(r"\b[a-z]\w*_\w+", title, note)


def _pack_track(track: Track) -> dict[str, object]:
    used, codes = np.unique(track.code, return_inverse=True)
    return {
        "kind": track.kind,
        "title": track.title,
        "device": track.device,
        "texts": [track.texts[code] for code in used],
        "columns": {
            "start": _pack(track.start, rising=True),
            "duration": _pack(track.end - track.start, rising=True),
            "code": _pack(codes),
            "value": _pack(track.value),
        },
    }


def _pack(values: Array, *, rising: bool = False) -> dict[str, object]:
    """Steps between rising values, and the bytes of each place together, deflate far better."""
    numbers = np.diff(values.astype("<f8"), prepend=0) if rising else values.astype("<f4")
    planes = np.ascontiguousarray(numbers).view(np.uint8).reshape(-1, numbers.itemsize).T
    return {"rising": rising, "bytes": _deflate(planes.tobytes())}


def _deflate(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content, 3)).decode()
