"""Self-contained HTML pages. Each template extends page.html, so that all share one look."""

from functools import cache
from pathlib import Path

import jinja2

from kernelscope.core.files import write_atomic
from kernelscope.report import units


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("kernelscope.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for formatter in (units.duration, units.size, units.share, units.times, units.interval, units.counted):
        templates.filters[formatter.__name__] = formatter
    return templates


def write_page(path: Path, template: str, **values: object) -> None:
    """Fill a template and write it atomically."""
    write_atomic(path, _templates().get_template(template).render(**values))
