"""Fine-tunes a decoder with the sizes of Qwen2.5 0.5B in mixed precision, with random weights and made-up text."""

import torch
from stopwatch import timed
from torch.utils.data import DataLoader
from transformers import Qwen2Config, Qwen2ForCausalLM

torch.manual_seed(0)
config = Qwen2Config(
    hidden_size=896,
    intermediate_size=4864,
    num_hidden_layers=24,
    num_attention_heads=14,
    num_key_value_heads=2,
    tie_word_embeddings=True,
    use_cache=False,
)
loader = DataLoader(torch.randint(config.vocab_size, (200, 512)), batch_size=4, shuffle=True)
with torch.device("cuda"):
    model = Qwen2ForCausalLM(config).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

for tokens in timed(loader, warm_up=10):
    tokens = tokens.cuda()
    with torch.autocast("cuda", torch.bfloat16):
        loss = model(input_ids=tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"loss {loss.item():.3f}")
