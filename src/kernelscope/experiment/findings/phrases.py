"""Figures and lists within a sentence."""

from collections.abc import Sequence

MAX_NAMES = 3


def rounded(value: float) -> str:
    """Write a figure with four digits, or all those before the point."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:#.4g}"


def change(ratio: float) -> str:
    """Write a ratio as `30.0% lower`."""
    return f"{abs(ratio - 1):.1%} {'lower' if ratio < 1 else 'higher'}"


def some(names: Sequence[str], word: str = "and") -> str:
    """Join a few names, and count the rest."""
    if len(names) > MAX_NAMES:
        names = [*names[: MAX_NAMES - 1], f"{len(names) - MAX_NAMES + 1:,} more"]
    return f" {word} ".join(filter(None, (", ".join(names[:-1]), names[-1])))
