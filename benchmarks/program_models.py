"""The process in which programs.py times the models. Each gives a step, and the tensors that a step makes."""

from functools import cache
from time import perf_counter

import torch
import transformers as hf
from turns import serve


def gpt2_forward(dtype):
    model, tokens = (
        hf.GPT2LMHeadModel(hf.GPT2Config()).bfloat16().to(dtype).eval(),
        torch.randint(50257, (8, 1024)),
    )
    step = torch.no_grad()(lambda: [model(tokens).logits])
    return step, step


def gpt2_training(dtype):
    model, tokens = hf.GPT2LMHeadModel(hf.GPT2Config()).bfloat16().to(dtype), torch.randint(50257, (8, 1024))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def gradients(dropout=False):
        optimizer.zero_grad()
        if model.training != dropout:
            model.train(dropout)
        model(tokens, labels=tokens).loss.backward()
        return [parameter.grad for parameter in model.parameters()]

    return lambda: (gradients(dropout=True), optimizer.step()), gradients


def whisper_forward(dtype):
    """The default configuration is whisper-tiny. 16 clips of 30 s, with 448 tokens each."""
    model = hf.WhisperForConditionalGeneration(hf.WhisperConfig()).bfloat16().to(dtype).eval()
    sound, tokens = torch.randn(16, 80, 3000).bfloat16().to(dtype), torch.randint(51865, (16, 448))
    step = torch.no_grad()(lambda: [model(sound, decoder_input_ids=tokens, use_cache=False).logits])
    return step, step


@torch.no_grad()
def decoding_graph(model, batch=1, *, compiled=False):
    """Capture one token after 128 others. Give a step, and the tensors of its tokens and its logits."""
    config, past = model.config, hf.StaticCache(model.config, max_cache_len=256)
    shape = 2, batch, config.num_key_value_heads, 128, config.hidden_size // config.num_attention_heads
    # The prompt's keys and values are random too, so that only decoding runs.
    for layer in past.layers:
        layer.update(*torch.randn(shape).bfloat16().to(model.dtype))
    lengths, token = (
        [layer.cumulative_length for layer in past.layers],
        torch.randint(config.vocab_size, (batch, 1)),
    )
    position = torch.full((batch, 1), 128)
    visible = (torch.arange(256) <= 128).repeat(batch, 1, 1, 1)
    forward = torch.compile(model) if compiled else model

    def decode():
        logits = forward(token, attention_mask=visible, position_ids=position, past_key_values=past).logits
        torch._foreach_sub_(lengths, 1)
        return logits

    for _ in range(3 if compiled else 1):
        decode()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        logits = decode()
    # A graph does not keep its inputs alive.
    return lambda alive=decode: graph.replay(), token, logits


def llama_decoding(dtype):
    """The sizes of Llama 3.2 1B. A step is one token at batch 1, as one CUDA graph."""
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "vocab_size": 128256}
    config = hf.LlamaConfig(**sizes, num_attention_heads=32, num_key_value_heads=8, tie_word_embeddings=True)
    step, _, logits = decoding_graph(hf.LlamaForCausalLM(config).bfloat16().to(dtype).eval())
    return step, lambda: (step(), [logits])[1]


MAKERS = {
    "GPT-2 forward": gpt2_forward,
    "GPT-2 training": gpt2_training,
    "Whisper forward": whisper_forward,
    "Llama decoding": llama_decoding,
}


def make(name, dtype):
    torch.manual_seed(0)
    with torch.device("cuda"):
        return MAKERS[name](dtype)


program = cache(lambda name: make(name, torch.bfloat16))


def milliseconds(step, steps):
    step()
    torch.cuda.synchronize()
    began = perf_counter()
    for _ in range(steps):
        step()
    torch.cuda.synchronize()
    return (perf_counter() - began) / steps * 1e3


def gpu_milliseconds(name):
    """Give the time in which a step keeps the GPU busy, which does not depend on the host's speed."""
    # Imported late, so that the timed runs go without them.
    import pyarrow as pa

    from kernelscope.profile.busy import busy_time

    step, steps = program(name)[0], 5
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(steps):
            step()
        torch.cuda.synchronize()
    on_gpu = (x for x in profile.events() if x.device_type.name == "CUDA" and not x.is_user_annotation)
    rows = [
        {"device": 0, "start_ns": round(x.time_range.start * 1e3), "end_ns": round(x.time_range.end * 1e3)}
        for x in on_gpu
    ]
    return busy_time(pa.Table.from_pylist(rows)) / steps / 1e6


def errors(name):
    """Give each result's error against the same weights in float32, as a share of its norm."""
    pairs = zip(program(name)[1](), make(name, torch.float32)[1](), strict=True)
    return [float((got - wanted).norm() / wanted.norm()) for got, wanted in pairs]


if __name__ == "__main__":
    serve(
        time=lambda name, steps: milliseconds(program(name)[0], steps),
        gpu_time=gpu_milliseconds,
        errors=errors,
    )
