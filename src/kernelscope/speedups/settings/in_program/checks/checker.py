"""Runs the checks that the options ask for. One that cannot run is reported, and the program goes on."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..changes.fused import can_be_fused
from ..roots import Call
from .calls import CallCheck
from .judge import Judge
from .reduction import ReductionCheck
from .requests import FIRST_REQUESTS, check_request
from .updates import UpdateCheck

# Past Dynamo's limit, the changed call would run eagerly and agree for no reason. The checks add variants.
_RECOMPILE_LIMIT = 64


class Checker:
    """`parts` in the options are among calls, generate and updates."""

    def __init__(
        self,
        options: dict[str, Any],
        report: Callable[[dict[str, Any]], None],
        untouched: Call,
        changed: Call,
    ) -> None:
        self.is_busy = False
        self._parts, self._judge = options["parts"], Judge(options, report)
        self._calls = CallCheck(self._judge, untouched, changed)
        self._counts = Counter[object]()
        self._updates: dict[int, UpdateCheck] = {}
        self._reductions: list[ReductionCheck] = []

    @contextmanager
    def _checking(self, part: str, subject: Any) -> Iterator[dict[str, Any]]:
        self._counts[part] += 1
        about = {"part": part, "model": type(subject).__qualname__, "number": self._counts[part]}
        self.is_busy = True
        try:
            yield about
        except Exception as error:
            self._judge.give_up(about, f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")
        finally:
            self.is_busy = False

    def call(self, root: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Check a root's call before the program makes it."""
        if "calls" in self._parts and self._calls.is_due(root, (args, kwargs)):
            with self._checking("calls", root) as about:
                torch._dynamo.config.cache_size_limit = _RECOMPILE_LIMIT
                self._calls.check(about, root, (args, kwargs))

    def generate(
        self,
        generate: Call,
        model: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        changed: dict[str, Any],
    ) -> None:
        """Check a request before the program makes it."""
        self._counts[id(model)] += 1
        if "generate" in self._parts and self._counts[id(model)] <= FIRST_REQUESTS:
            with self._checking("generate", model) as about:
                check_request(self._judge, about, generate, model, args, (kwargs, changed))

    def watch_ddp(self, wrapper: Any) -> None:
        """Follow the gradients of a model under DDP."""
        if "calls" in self._parts:
            with self._checking("reduction", wrapper.module) as about:
                self._reductions.append(ReductionCheck(self._judge, about, wrapper, lambda: self.is_busy))

    def before_step(self, optimizer: Any) -> None:
        """Check the gradients, and prepare to check the update."""
        for reduction in self._reductions:
            with self._checking("reduction", optimizer):
                reduction.before_step(optimizer)
        if "updates" in self._parts and can_be_fused(optimizer):
            with self._checking("updates", optimizer) as about:
                if id(optimizer) not in self._updates:
                    self._updates[id(optimizer)] = UpdateCheck(self._judge, about, optimizer)
                self._updates[id(optimizer)].before_step(optimizer)

    def after_step(self, optimizer: Any) -> None:
        """Check the update."""
        if check := self._updates.get(id(optimizer)):
            with self._checking("updates", optimizer):
                check.after_step()
