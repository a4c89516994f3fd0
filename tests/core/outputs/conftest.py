from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from support.toy_isa import toy_spec


@pytest.fixture
def run(cli, samples, monkeypatch):
    """Run a command line on the samples. `isa solve` finds the toy's spec, since a real one takes minutes."""
    cache = SimpleNamespace(seeds=list, path="cache")
    session = SimpleNamespace(solve=lambda wanted: toy_spec(), cache=cache)
    monkeypatch.setattr("kernelscope.api.isa._session", lambda *_: nullcontext(session))
    return lambda line, *paths: cli(*line.format(*paths).split())
