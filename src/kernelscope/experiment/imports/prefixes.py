"""What CI systems, journals and loggers put before each line of a program's output."""

import re

# The usual time stamps: those of GitHub, GitLab, Jenkins, `gh run view`, `ts` and `docker compose`.
_STAMP = re.compile(
    r"(?m)^\ufeff?(?:(?:[^\t\n]{1,99}\t){2}|[\w.-]{1,99} +\| )?"
    r"\[?(?:\d{4}-\d\d-\d\d[T ]|[A-Z][a-z]{2} [ \d]\d )?\d\d:\d\d:\d\d(?:[.,]\d+)?"
    r"(?:Z|[+-]\d\d:?\d\d)?(?:\]| \d\d[OE]\+?)?(?: |$)"
)
_STAMPED_SHARE = 0.8
# A line whose start we know: the head of llama-bench's table or CSV, or the rule above a serving benchmark's result.
_KNOWN_START = re.compile(r'(?m)^(.{1,120}?)(?:\| *model +\||"?build_commit"?,|={6,} ?[A-Z])')
_PIECE = re.compile(r"(\s*\d+)|([^\W\d]+)|(\s+)|.")


def without_prefixes(text: str) -> str:
    """Take a time stamp off each line, and whatever has the shape of the prefix of a line that we know."""
    bare, stamped = _STAMP.subn("", text)
    lines = sum(map(bool, text.split("\n")))
    text = bare if stamped and stamped >= _STAMPED_SHARE * lines else text
    if (found := _KNOWN_START.search(text)) and re.search(r"[\w|]", found[1]):
        bare, count = _shape(found[1]).subn("", text)
        text = bare if count >= _STAMPED_SHARE * sum(map(bool, text.split("\n"))) else text
    return text


def _shape(prefix: str) -> re.Pattern[str]:
    """Make a pattern in which any number stands for a number, and any word for a word."""
    pieces = (
        r"[ \t]{0,20}\d{1,20}(?!\d)"
        if each[1]
        else r"[^\W\d]{1,99}"
        if each[2]
        else r"[ \t]{0,20}(?![ \t])"
        if each[3]
        else re.escape(each[0])
        for each in _PIECE.finditer(prefix)
    )
    return re.compile("(?m)^" + "".join(pieces))
