"""Self-contained HTML pages. Each template extends page.html, so that all share one look."""

from functools import cache

import jinja2

from kernelscope.report import units

# How every page of ours begins.
PAGE_MARK = rb"<!doctype html>.*<header><b>kernelscope</b>"


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("kernelscope.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for formatter in (
        units.duration,
        units.size,
        units.share,
        units.times,
        units.interval,
        units.counted,
        units.rate,
    ):
        templates.filters[formatter.__name__] = formatter
    return templates


def render_page(template: str, **values: object) -> str:
    """Fill a template."""
    return _templates().get_template(template).render(**values)
