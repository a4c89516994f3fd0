"""Wording that messages, advice and reports share."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# Those, and the bytes of a name that are not UTF-8.
_UNPRINTABLE = re.compile(rf"(?:{_CONTROL.pattern}|[\udc80-\udcff])+")


def plural(count: int, noun: str, ending: str = "s") -> str:
    """Write a count with its noun, as `1 kernel` or `1,200 dispatches`."""
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def shorten(text: str, width: int) -> str:
    """Cut a long name."""
    return text if len(text) <= width else text[: width - 3] + "..."


def printable(value: object) -> str:
    """Make text that holds none of a terminal's control codes."""
    return _CONTROL.sub("?", str(value))


def printable_command(line: str) -> str:
    """Respell a line that shlex quoted, so that it holds no control code and bash still gets the same words."""

    def escape(found: re.Match[str]) -> str:
        codes = "".join(f"\\x{byte:02x}" for byte in found[0].encode(errors="surrogateescape"))
        return f"'$'{codes}''"

    return _UNPRINTABLE.sub(escape, line)
