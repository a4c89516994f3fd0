"""Tells the profilers' SQLite files apart by their tables."""

from kernelscope.core.errors import InputError
from kernelscope.profile.capture import Capture
from kernelscope.profile.readers.source import Source


def read(source: Source) -> Capture | None:
    """Read rocpd, RPD or an export of Nsight Systems."""
    if not source.start.startswith(b"SQLite format 3"):
        return None
    from kernelscope.profile.readers import nsys, rocpd, rpd
    from kernelscope.profile.readers.sqlite import open_database

    with open_database(source.path) as database:
        for reader in (rpd, rocpd, nsys):
            if database.tables >= reader.TABLES:
                capture: Capture = reader.read_database(database)
                return capture
    raise InputError(f"{source.path} is a SQLite file, but not one of rocprofv3, RPD or Nsight Systems")
