"""Wording that messages, advice and reports share."""


def plural(count: int, noun: str, ending: str = "s") -> str:
    """Write a count with its noun, as `1 kernel` or `1,200 dispatches`."""
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def shorten(text: str, width: int) -> str:
    """Cut a long name."""
    return text if len(text) <= width else text[: width - 3] + "..."
