"""What the benchmarks of language-model engines share: the names of figures, and the work behind them."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from kernelscope.experiment.logs.values import number
from kernelscope.experiment.outcome import Metric

_THROUGHPUTS = {
    "output_throughput": "tokens/s",
    "total_throughput": "tokens/s",
    "prefill_throughput": "tokens/s",
    "decode_throughput": "tokens/s",
    "request_throughput": "requests/s",
    "request_goodput": "requests/s",
}
_LATENCY = re.compile(r"(mean|median|p\d\d?(\.\d{1,3})?)_(ttft|itl|tpot|e2e)")
# The tools print their arguments as `num_prompts=8`, and scripts echo `--num-prompts 8`.
_NAMES = (
    "model|model_path|backend|dataset_name|num_prompts|max_concurrency|request_rate|batch_size"
    "|input_len|output_len|random_input_len|random_output_len"
).replace("_", "[_-]")
_OPTION = re.compile(rf"(?:--({_NAMES})[= ]|[ (]({_NAMES})=)(?:'([^'\n]{{1,300}})'|([^\s,'\"()]{{1,300}}))")
_RUNGS = (1, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9, 10)
_MAX_COUNT = 1e15


@dataclass
class Work:
    """What a run was asked to do. What is unknown or has no limit is left out of the settings."""

    model: object = None
    concurrency: object = None
    request_rate: object = None
    prompts: object = None
    input_tokens: object = None
    output_tokens: object = None

    def settings(self) -> dict[str, str]:
        """Spell each value alike, whichever tool gave it."""
        sizes = {key: positive(value) for key, value in vars(self).items() if key != "model"}
        return texts({"model": self.model}) | {key: f"{size:.12g}" for key, size in sizes.items() if size}


def metrics_of(figures: Mapping[str, object], settings: dict[str, str]) -> list[Metric]:
    """Take the throughputs, and the latencies in ms. The tools give 0 or -1 for what they did not measure."""
    known = {name: value for name, figure in figures.items() if (value := positive(figure))}
    rates = [Metric(k, known[k], unit, settings=settings) for k, unit in _THROUGHPUTS.items() if k in known]
    return rates + [
        Metric(name, value, "ms", "lower", settings=settings)
        for name, value in known.items()
        if _LATENCY.fullmatch(name)
    ]


def positive(value: object) -> float | None:
    """Read a number above 0 that is small enough to calculate with."""
    result = number(value) if isinstance(value, str | int | float) else None
    return result if result and 1 / _MAX_COUNT < result < _MAX_COUNT else None


def texts(values: Mapping[str, object]) -> dict[str, str]:
    """Keep the values that are words."""
    return {
        key: value[:300].encode(errors="replace").decode()
        for key, value in values.items()
        if isinstance(value, str) and value not in ("", "None")
    }


def options_in(text: str) -> dict[str, str]:
    """Give the last value of each argument that a log shows."""
    found = ((flag or name, quoted or bare) for flag, name, quoted, bare in _OPTION.findall(text))
    return {name.replace("-", "_"): value for name, value in found if value != "None"}


def length(asked: object, total: object, requests: object) -> float | None:
    """Give the tokens of a request: as `asked`, or else a round number near the mean.

    A mean is a little off from run to run, and the same work must still get the same settings.
    """
    tokens, count = positive(total), positive(requests)
    if positive(asked) or not tokens or not count:
        return positive(asked)
    mean = tokens / count
    if tokens % count:
        return rounded(mean)
    # A tokenizer may add a token at the start, or leave room for one.
    near = (mean + step for step in (0, 1, -1) if (mean + step) % 32 == 0 or (mean + step) % 50 == 0)
    return next(near, mean) or mean


def rounded(estimate: float) -> float | None:
    """Give the length that someone would have asked for."""
    if not positive(estimate):
        return None
    power, decade = 2 ** round(math.log2(estimate)), 10 ** math.floor(math.log10(estimate))
    # Lengths between the rungs, such as 350 or 768, count only if the estimate is all but exact.
    between = (0.75 * power, 1.5 * power, round(2 * estimate / decade) * decade / 2)
    rungs = [rung * decade for rung in _RUNGS] + [
        each for each in between if abs(each / estimate - 1) < 0.004
    ]
    rung = min(rungs, key=lambda rung: abs(rung - estimate))
    is_power = abs(estimate / power - 1) < 0.02 and abs(power - estimate) < 2 * abs(rung - estimate)
    return float(round(power if is_power else rung))
