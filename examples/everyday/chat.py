"""Answers made-up prompts of several lengths with a decoder that has the sizes of Qwen2.5 1.5B and random weights."""

import torch
from stopwatch import timed
from transformers import AutoModelForCausalLM, Qwen2Config

torch.manual_seed(0)
config = Qwen2Config(
    hidden_size=1536,
    intermediate_size=8960,
    num_hidden_layers=28,
    num_attention_heads=12,
    num_key_value_heads=2,
    tie_word_embeddings=True,
)
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    prompts = [torch.randint(config.vocab_size, (1, length)) for length in (41, 23, 57, 35, 64, 28)]

for prompt in timed(prompts, warm_up=2):
    answer = model.generate(
        prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=32, do_sample=False
    )
    print(answer[0, -8:].tolist())
