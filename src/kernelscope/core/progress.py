"""How long work tells its caller where it stands. Warnings go to the `kernelscope` logger."""

from typing import Protocol


class Progress(Protocol):
    """Receives what is going on, and how much of it is done where that is known."""

    def __call__(self, doing: str, done: float = 0, total: float | None = None) -> None: ...


def silent(doing: str, done: float = 0, total: float | None = None) -> None:
    """The Progress that shows nothing."""
