"""Intercepts `generate` of Hugging Face's transformers."""

import functools
from collections.abc import Callable
from typing import Any

from .roots import SLOT, Call, is_nested, nested, settle


def intercept_generate(transformers: Any, on_generate: Call, on_token: Callable[[], None]) -> None:
    """Send each request to `on_generate`, with the real `generate` as its first argument.

    `transformers` is the module `transformers.generation.utils`.
    """
    generate, should_stop = transformers.GenerationMixin.generate, transformers.StoppingCriteriaList.__call__

    @functools.wraps(generate)
    def intercepted(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_nested():
            return generate(model, *args, **kwargs)
        # `generate` may compile the model's __call__, which must then lead straight to `forward`.
        slot, is_undiscovered = vars(model).get(SLOT), SLOT not in vars(model)
        vars(model)[SLOT] = getattr(slot, "programs_own", None)
        settle(model)
        try:
            with nested():
                return on_generate(generate, model, *args, **kwargs)
        finally:
            vars(model)[SLOT] = slot
            if is_undiscovered:
                vars(model).pop(SLOT, None)

    # Every decoding loop asks this once a token, outside what it compiles.
    @functools.wraps(should_stop)
    def counting(*args: Any, **kwargs: Any) -> Any:
        on_token()
        return should_stop(*args, **kwargs)

    transformers.GenerationMixin.generate = intercepted
    transformers.StoppingCriteriaList.__call__ = counting
