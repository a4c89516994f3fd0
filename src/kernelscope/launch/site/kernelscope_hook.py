"""Starts our plugins inside a Python program. A plugin that fails is reported, and the program runs on."""

from __future__ import annotations

import os
import sys

# Importing typing would slow every Python that the program starts.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

PLUGIN, REPORTS, OPTIONS = (f"KERNELSCOPE_{part}_" for part in ("PLUGIN", "REPORTS", "OPTIONS"))


class Hook:
    """What a plugin's `start` is given."""

    def __init__(self, options: Any, reports: str) -> None:
        self.options, self._reports = options, reports

    def when_imported(self, name: str, callback: Callable[[Any], object]) -> None:
        """Call back with a module as soon as the program has imported it."""
        if name in sys.modules:
            self.guarded(callback, sys.modules[name])
        else:
            _watcher.waiting.setdefault(name, []).append(lambda module: self.guarded(callback, module))

    def report(self, facts: Mapping[str, Any]) -> None:
        """Hand facts to kernelscope at once, since a forked child skips atexit."""
        import json

        try:
            with open(f"{self._reports}/{os.getpid()}.jsonl", "a", encoding="ascii") as file:  # noqa: PTH123
                file.write(json.dumps(facts) + "\n")
        except OSError:
            pass  # The process has outlived our run.

    def guarded(self, function: Callable[..., object], *arguments: Any) -> None:
        """Call a function, and report an exception as `error` instead of raising it."""
        try:
            function(*arguments)
        except Exception as error:
            self.report({"error": f"{type(error).__name__}: {error}"})


class _ImportWatcher:
    """A finder that stays installed, since a program may look a module up long before it imports it."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[Callable[[ModuleType], None]]] = {}
        self._finding: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Another tool's finder may ask all finders in turn, as this one does.
        if name not in self.waiting or name in self._finding:
            return None
        self._finding.add(name)
        try:
            specs = (one.find_spec(name, path, target) for one in sys.meta_path if hasattr(one, "find_spec"))
            spec = next(filter(None, specs), None)
        finally:
            self._finding.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _WatchedLoader(spec)  # type: ignore[assignment]
        return spec


class _WatchedLoader:
    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        for callback in _watcher.waiting.pop(self._spec.name, ()):
            callback(sys.modules.get(self._spec.name, module))


_watcher = _ImportWatcher()


def start_plugins() -> None:
    """Start each plugin that the environment names."""
    import json

    sys.meta_path.insert(0, _watcher)
    for name in sorted(variable[len(PLUGIN) :] for variable in os.environ if variable.startswith(PLUGIN)):
        # A wrapper script may pass only some variables on.
        if OPTIONS + name in os.environ and REPORTS + name in os.environ:
            hook = Hook(json.loads(os.environ[OPTIONS + name]), os.environ[REPORTS + name])
            hook.guarded(_start, f"kernelscope_{name.lower()}_plugin", os.environ[PLUGIN + name], hook)


def _start(name: str, folder: str, hook: Hook) -> None:
    from importlib.util import module_from_spec, spec_from_file_location

    spec: Any = spec_from_file_location(name, f"{folder}/__init__.py")
    plugin = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(plugin)
    plugin.start(hook)
