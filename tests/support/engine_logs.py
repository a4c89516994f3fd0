"""One made-up run in each format of vLLM's and SGLang's benchmarks."""

import json

WORK = {
    "model": "org/m",
    "concurrency": "16",
    "prompts": "100",
    "input_tokens": "1024",
    "output_tokens": "128",
}


def table(rows, title="Serving Benchmark Result"):
    lines = "".join(f"{label + ':':<40} {value:<10}\n" for label, value in rows.items())
    return f"{f' {title} ':=^50}\n{lines}{'=' * 50}\n"


_ARGUMENTS = (
    "(model='org/m', dataset_name='random', num_prompts=100, input_len=None, random_input_len=1024)\n"
)
_TOTALS = {
    "Successful requests": 100,
    "Total input tokens": 102300,
    "Total generated tokens": 12800,
    "Request throughput (req/s)": "2.00",
    "Output token throughput (tok/s)": "256.00",
    "Peak output token throughput (tok/s)": "999.00",
    "Total Token throughput (tok/s)": "2304.00",
}
_SPANS = {"Median TTFT (ms)": "70.50", "P99 ITL (ms)": "31.25"}
_VLLM = _TOTALS | _SPANS | {"Mean E2EL (ms)": "4000.00"}
_SGLANG = {
    "Backend": "sglang",
    "Traffic request rate": "inf",
    "Max request concurrency": 16,
    "Concurrency": "15.20",
}
_SGLANG |= _TOTALS | _SPANS | {"Mean E2E Latency (ms)": "4000.00", "Mean TPOT (ms)": "0.00"}
_SAVED = {
    "request_throughput": 2,
    "total_input_tokens": 102300,
    "total_output_tokens": 12800,
    "output_throughput": 256,
}
_SERVED = {"completed": 100, **_SAVED, "max_concurrency": 16, "median_ttft_ms": 70.5, "p99_itl_ms": 31.25}
_BATCH = """\
Prefill. latency: 0.20000 s, throughput:  40960.00 token/s
Decode 0. Batch size: 8, latency: 0.01100 s, throughput:    727.27 token/s
Decode.  median latency: 0.01000 s, median throughput:    800.00 token/s
Total. latency:  0.350 s, throughput:  23771.43 token/s
"""


def _line(**record):
    return json.dumps(record) + "\n"


LOGS = {
    "vllm": f"Namespace{_ARGUMENTS}Starting main benchmark run...\n"
    + table({"Failed requests": 0, "Maximum request concurrency": 16} | _VLLM),
    "old vllm": f"Namespace{_ARGUMENTS}Traffic request rate: inf\nMaximum request concurrency: 16\n{table(_VLLM)}",
    "sglang": f"benchmark_args=TrafficArgs{_ARGUMENTS}{table(_SGLANG)}",
    "vllm json": _line(
        model_id="org/m",
        num_prompts=100,
        request_rate="inf",
        **_SERVED,
        total_token_throughput=2304,
        mean_e2el_ms=4000,
    ),
    "sglang jsonl": _line(
        request_rate=float("inf"),
        server_info={"model_path": "org/m", "states": [{}]},
        **_SERVED,
        total_throughput=2304,
        mean_e2e_latency_ms=4000,
    ),
    "throughput": "Throughput: 2.00 requests/s, 2304.00 total tokens/s, 256.00 output tokens/s\n"
    "Total num prompt tokens:  102400\nTotal num output tokens:  12800\n",
    "throughput json": json.dumps(
        {"model_id": "org/m", "num_requests": 100, "total_num_tokens": 115200}
        | {"requests_per_second": 2, "tokens_per_second": 2304},
        indent=4,
    ),
    "latency": "+ vllm bench latency --model org/m --batch-size 8 --input-len=1024 --output-len 16\n"
    "Avg latency: 1.5 seconds\n"
    + "".join(
        f"{p}% percentile latency: {s} seconds\n" for p, s in ((10, 1), (50, 1.4), (90, 1.7), (99, 1.9))
    ),
    "latency json": json.dumps(
        {
            "model_id": "org/m",
            "avg_latency": 1.5,
            "latencies": [1, 2],
            "percentiles": {50: 1.4, 90: 1.7, 99: 1.9},
        },
        indent=4,
    ),
    "offline": table(_TOTALS, "Offline Throughput Benchmark Result"),
    "offline jsonl": _line(successful_requests=100, **_SAVED, total_throughput=2304),
    "one batch": f"ServerArgs(model_path='org/m')\nWarmup ...\n{_BATCH.replace('0.2', '7.2')}Benchmark ...\n{_BATCH}",
    "one batch jsonl": _line(
        batch_size=8,
        input_len=1024,
        output_len=16,
        prefill_latency=0.2,
        prefill_throughput=40960,
        median_decode_latency=0.01,
        median_decode_throughput=800,
        total_latency=0.35,
        overall_throughput=23771.43,
    ),
}
