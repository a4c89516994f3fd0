"""Times Hugging Face's GPT-2 small, as it comes, with random bf16 weights on 8 x 1024 tokens.

kernelscope optimize --only gemms --metric 'training step: ([0-9.]+) ms' -- python examples/gpt2.py
"""

import argparse
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=20)
parser.add_argument("--save", metavar="FILE", help="store the first logits and gradients")
args = parser.parse_args()

torch.manual_seed(0)
with torch.device("cuda"):
    model = GPT2LMHeadModel(GPT2Config()).to(torch.bfloat16)
    tokens = torch.randint(model.config.vocab_size, (8, 1024))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)


def forward():
    with torch.no_grad():
        return model.eval()(tokens).logits


def backward():
    optimizer.zero_grad()
    model.train()(tokens, labels=tokens).loss.backward()


def training_step():
    backward()
    optimizer.step()


def milliseconds(step):
    for _ in range(3):
        step()
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(args.steps):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / args.steps * 1e3


if args.save:
    backward()
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    torch.save({"logits": forward(), **gradients}, args.save)
print(f"forward pass: {milliseconds(forward):.3f} ms")
print(f"training step: {milliseconds(training_step):.3f} ms")
