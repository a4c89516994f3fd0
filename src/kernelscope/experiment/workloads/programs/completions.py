"""Check the answer of an OpenAI-compatible server on loopback, or time it under load.

It runs inside the cell, on any Python from 3.8 on. Its result has the keys that `vllm bench serve` saves.
"""

from __future__ import annotations

import argparse
import json
import random
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any

# Each is one token in the usual vocabularies.
WORDS = (
    "the of and to in is it that was for on are as with his they at be this from have or by one had not but what "
    "all were when we there can an your which their said if do will each about how up out them then she many some"
)
# What a server that is failing, or is no such server, can cause.
ERRORS = (OSError, HTTPException, ValueError, LookupError, TypeError, AttributeError)
WARMUP_TOKENS = 8


@dataclass
class Answer:
    """`arrivals` are the seconds from the request to each piece of text."""

    arrivals: list[float] = field(default_factory=list)
    read: int = 0
    written: int = 0
    error: str = ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["check", "load"])
    for name in ("model", "prompt", "expect"):
        parser.add_argument(f"--{name}", default="")
    for name in ("port", "prompts", "concurrency", "input-tokens", "output-tokens"):
        parser.add_argument(f"--{name}", type=int)
    parser.add_argument("--request-rate", type=float)
    args = parser.parse_args()
    with suppress(*ERRORS), ask(args.port, "/v1/models") as response:
        served = [model["id"] for model in json.load(response)["data"]]
        args.model = args.model if args.model in served else served[0]
    # On a line of its own, even if the server has left one open.
    print("\n" + (check(args) if args.job == "check" else json.dumps(load(args))), flush=True)


@contextmanager
def ask(port: int, path: str, body: dict[str, Any] | None = None) -> Iterator[HTTPResponse]:
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        content = json.dumps(body).encode() if body else None
        connection.request("POST" if body else "GET", path, content, {"Content-Type": "application/json"})
        with connection.getresponse() as response:
            if response.status != 200:
                said = " ".join(response.read(400).decode(errors="replace").split())
                raise ValueError(f"HTTP {response.status}: {said}")
            yield response


def check(args: argparse.Namespace) -> str:
    body = {"model": args.model, "prompt": args.prompt, "max_tokens": 16, "temperature": 0}
    try:
        with ask(args.port, "/v1/completions", body) as response:
            text = json.load(response)["choices"][0]["text"].strip()
    except ERRORS as error:
        return f"the request failed: {describe(error)}"
    if args.expect.casefold() in text.casefold():
        return f"SUCCESS: the answer holds {args.expect!r}"
    return f"wrong result: expected {args.expect!r} after {args.prompt!r}, but got {text[:120]!r}"


def describe(error: Exception) -> str:
    return str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"


def complete(args: argparse.Namespace, prompt: str, tokens: int) -> Answer:
    body = {"model": args.model, "prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
    body.update(stream=True, stream_options={"include_usage": True})
    answer, reason, began = Answer(), None, time.perf_counter()
    try:
        with ask(args.port, "/v1/completions", body) as response:
            for line in response:
                now, (kind, _, data) = time.perf_counter(), line.partition(b":")
                if kind not in (b"data", b"error") or data.strip() == b"[DONE]":
                    continue
                piece = json.loads(data)
                if kind == b"error" or piece.get("error"):
                    raise ValueError(data.decode(errors="replace").strip()[:400])
                for choice in piece.get("choices") or ():
                    reason = choice.get("finish_reason") or reason
                    # A closing piece without text is no token, unless nothing else came.
                    if choice.get("text") or not answer.arrivals or not reason:
                        answer.arrivals.append(now - began)
                if usage := piece.get("usage"):
                    answer.read, answer.written = int(usage["prompt_tokens"]), int(usage["completion_tokens"])
    except ERRORS as error:
        return Answer(error=describe(error))
    # Without a count, the server's word that it reached the limit has to do.
    answer.written = answer.written or (tokens if reason == "length" else len(answer.arrivals))
    if answer.written < tokens or not answer.arrivals:
        # Less work must not pass for more speed.
        answer.error = f"the answer ends after {answer.written} of {tokens} tokens"
    return answer


def load(args: argparse.Namespace) -> dict[str, Any]:
    # Every cell gets the same prompts, and no two start alike, which a prefix cache would reward.
    chance, words, width = random.Random(0), WORDS.split(), min(args.concurrency, args.prompts)
    prompts = [" ".join(chance.choices(words, k=args.input_tokens)) for _ in range(args.prompts + width)]
    with ThreadPoolExecutor(width) as pool:
        few = min(WARMUP_TOKENS, args.output_tokens)
        list(pool.map(lambda prompt: complete(args, prompt, few), prompts[args.prompts :]))
        pending, began, due = [], time.perf_counter(), 0.0
        for prompt in prompts[: args.prompts]:
            if args.request_rate:
                time.sleep(max(0, began + due - time.perf_counter()))
                due += chance.expovariate(args.request_rate)
            pending.append(pool.submit(complete, args, prompt, args.output_tokens))
        answers = [future.result() for future in pending]
        seconds = time.perf_counter() - began
    return summary(args, answers, seconds)


def summary(args: argparse.Namespace, answers: list[Answer], seconds: float) -> dict[str, Any]:
    good = [answer for answer in answers if not answer.error]
    result = {
        "model_id": args.model,
        "max_concurrency": args.concurrency,
        "request_rate": args.request_rate,
        "random_input_len": args.input_tokens,
        "random_output_len": args.output_tokens,
        "duration": seconds,
        "completed": len(good),
        "failed": len(answers) - len(good),
        "errors": [answer.error for answer in answers if answer.error][:1],
        "total_input_tokens": sum(answer.read for answer in good),
        "total_output_tokens": sum(answer.written for answer in good),
        "request_throughput": len(good) / seconds,
        "output_throughput": sum(answer.written for answer in good) / seconds,
    }
    spans = {
        "ttft": [one.arrivals[0] for one in good],
        "itl": [
            one.arrivals[at] - one.arrivals[at - 1] for one in good for at in range(1, len(one.arrivals))
        ],
        "tpot": [(one.arrivals[-1] - one.arrivals[0]) / (one.written - 1) for one in good if one.written > 1],
        "e2el": [one.arrivals[-1] for one in good],
    }
    for name, values in spans.items():
        if values:
            cuts = statistics.quantiles(values, n=100, method="inclusive") if values[1:] else values * 99
            figures = {"mean": statistics.fmean(values), "median": cuts[49], "p99": cuts[98]}
            result.update({f"{kind}_{name}_ms": 1000 * value for kind, value in figures.items()})
    return result


if __name__ == "__main__":
    main()
