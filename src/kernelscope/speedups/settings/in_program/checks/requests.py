"""Checks `generate` by its logits. All three runs are led along the same tokens, since a tie may change the text."""

from typing import Any

import torch

from ..changes.static_cache import request_option
from ..roots import Call
from .conditions import full_precision, rounding_of, same_draws
from .copies import copy_arguments, copy_module
from .judge import Judge, errors_of, noise_of

FIRST_REQUESTS = 3
MAX_TOKENS = 12


class _Guide:
    """A logits processor that keeps the scores, and forces the given tokens, or else the likeliest."""

    def __init__(self, tokens: list[Any]) -> None:
        self.tokens = tokens
        self.scores: dict[str, Any] = {}

    def __call__(self, _ids: Any, scores: Any) -> Any:
        # `generate` may learn one token late that it is to stop.
        if (at := len(self.scores)) == MAX_TOKENS:
            return scores
        # Softmax ignores a shift of all logits, which is also the least steady part of their error.
        mean = scores.masked_fill(~scores.isfinite(), torch.nan).nanmean(-1, keepdim=True)
        self.scores[f"logits of token {at + 1}"] = scores - mean
        if at == len(self.tokens):
            self.tokens.append(scores.argmax(-1, keepdim=True))
        return torch.full_like(scores, -torch.inf).scatter_(-1, self.tokens[at], 0)

    def is_done(self, ids: Any, _scores: Any, **_: Any) -> Any:
        """A stopping criterion. A lower `max_new_tokens` would size the cache for other code than is timed."""
        return torch.full(ids.shape[:1], len(self.scores) >= MAX_TOKENS, device=ids.device)


def check_request(
    judge: Judge,
    about: dict[str, Any],
    generate: Call,
    model: Any,
    args: tuple[Any, ...],
    variants: tuple[dict[str, Any], dict[str, Any]],
) -> None:
    """Compare a request with the untouched and the changed keyword arguments, which are the `variants`."""
    from transformers import LogitsProcessorList, StoppingCriteriaList

    if (request_option(model, args, variants[0], "num_beams") or 1) > 1:
        raise ValueError("beam search cannot be led along given tokens")
    weight, tokens = next(model.parameters()), list[Any]()

    def scores(subject: Any, kwargs: dict[str, Any], dtype: Any = None) -> dict[str, Any]:
        # The program's own streamer, processors and criteria may have state, so they stay out.
        theirs = ("streamer", "logits_processor", "stopping_criteria")
        given, named = copy_arguments((args, {k: v for k, v in kwargs.items() if k not in theirs}), dtype)
        guide = _Guide(tokens)
        named["logits_processor"] = LogitsProcessorList([guide])
        named["stopping_criteria"] = StoppingCriteriaList([guide.is_done])
        with same_draws(weight.device):
            generate(subject, *given, **named)
        return guide.scores

    is_autocast = torch.is_autocast_enabled(weight.device.type)
    lowest = torch.get_autocast_dtype(weight.device.type) if is_autocast else weight.dtype
    higher = torch.float32 if lowest.itemsize < 4 else torch.float64
    with full_precision(weight.device):
        reference = scores(copy_module(model, higher), variants[0], higher)
    untouched, changed = (errors_of(scores(model, kwargs), reference) for kwargs in variants)
    # One token's error is a single draw, and the untouched run may be lucky in it.
    typical = noise_of(untouched) or 0
    untouched = {
        name: one._replace(distance=max(one.distance, typical * one.norm)) for name, one in untouched.items()
    }
    if judge.compare({**about, "group": "logits"}, changed, untouched, rounding_of(lowest)):
        judge.give_up(about, "the untouched program's own rounding error is too large to judge by")
