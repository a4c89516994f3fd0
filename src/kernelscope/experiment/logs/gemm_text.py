"""TFLOPS in free text: people's own GEMM scripts, and mamf-finder."""

import re

from kernelscope.experiment.logs.values import number
from kernelscope.experiment.outcome import Failure, Metric, Reading

_UNIT = "TFLOPS"
_FIGURE = r"(\d+(?:\.\d+)?)"
_SHAPE = re.compile(rf"^ *\d+ \| *{_FIGURE}\(mean\) *{_FIGURE}\(median\) *{_FIGURE}\(max\) @", re.MULTILINE)
_TYPED = re.compile(rf"\b((?:b?float|fp|bf|tf|int)\d+\w*)(?: *[:=])? +{_FIGURE}(?![\w^])")
_LABELLED = re.compile(rf"^(.*?)(?<![ :=(])[ :=(]+{_FIGURE} *TFLOP", re.IGNORECASE)
_NUMBER, _TIME = r"\d+(?:[.,]\d+)*(?:e[+-]?\d+)?", r"[mnuµμ]?s(?:ec(?:onds)?)?(?:/it(?:er)?)?\b"
_QUANTITY = "time|took|latency|elapsed|err|error|diff|speedup|mfu|util|utili[sz]ation|efficiency"
# What else a run measured: by its label, by its unit, as a column of fractions, or as the time of day.
_MEASURED = re.compile(
    rf"\b(?:(?:avg|mean|median|min|max) |[a-z]+_)?(?:{_QUANTITY})(?:_[a-z]+| ?[(\[]{_TIME}[)\]])?"
    rf"[ :=]+{_NUMBER}(?: ?{_TIME}|x\b|%)?"
    rf"|(?<![\w.,]){_NUMBER} ?(?:{_TIME}|[KMGT]i?B/s|GFLOP[\w/]*|it/s)"
    r"|(?<![\w.])\d+\.\d+(?:x(?!\w)| ?%| *(?=\|))"
    r"|\b(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d[\d.,]*Z?",
    re.IGNORECASE,
)
_GAP = re.compile(r"[ :=|,;>(\[-]*\0[\0 :=|,;>)\]-]*")
# From the outermost to the innermost.
_HEADINGS = (re.compile(r"===+ *(.+?) *===+"), re.compile(r"#+ *(\S+).*"), re.compile(r"\[(\w+)\].*"))


def read(text: str) -> Reading | None:
    """Read each figure, with the headings above it as its `section`."""
    if shapes := _SHAPE.findall(text):
        return _best_of(shapes, finished="best outcomes" in text)
    metrics, headings = [], [""] * len(_HEADINGS)
    for line in text.split("\n") if "tflop" in text.lower() else ():
        line = line.strip()[:400]
        figures = _figures(line) if "tflop" in line.lower() else []
        for level, pattern in enumerate(_HEADINGS):
            if not figures and (heading := pattern.fullmatch(line)):
                headings[level:] = [heading[1], *[""] * (len(_HEADINGS) - level - 1)]
        section = " / ".join(filter(None, headings))
        for test, figure in figures:
            if (value := number(figure)) is not None:
                metrics.append(Metric(test, value, _UNIT, settings={"section": section} if section else {}))
    return Reading(metrics) if metrics else None


def _figures(line: str) -> list[tuple[str, str]]:
    labelled = _LABELLED.match(line)
    if not labelled or re.search("peak|theoretical", labelled[1], re.IGNORECASE):
        return []
    typed = list(_TYPED.finditer(line))
    if typed and typed[-1].end() == labelled.end(2):
        return [(f"{_name(line[: typed[0].start()])} {each[1]}".strip(), each[2]) for each in typed]
    return [(_name(labelled[1]) or "gemm", labelled[2])]


def _name(label: str) -> str:
    """Take the measured values out of a label, or two runs of one test would not be compared."""
    marked, count = _MEASURED.subn("\0", label)
    # Columns are padded to the width of the values beside them.
    return " ".join(_GAP.sub(" ", marked).split()).replace("= ", "=").lstrip("> ") if count else label.strip()


def _best_of(shapes: list[tuple[str, ...]], *, finished: bool) -> Reading:
    columns = zip(("mean", "median", "max"), zip(*shapes, strict=True), strict=True)
    metrics = [Metric(f"best {name}", max(map(float, values)), _UNIT) for name, values in columns]
    fault = None if finished else Failure("no_result", "the search ends before its summary")
    return Reading(metrics, {"shapes": str(len(shapes))}, finished, fault)
