"""Fine-tunes BERT base for classification in mixed precision, with random weights and made-up sentences."""

import torch
from stopwatch import timed
from torch.utils.data import DataLoader, TensorDataset
from transformers import BertConfig, BertForSequenceClassification

torch.manual_seed(0)
masks = (torch.arange(128) < torch.randint(32, 129, (3200, 1))).long()
dataset = TensorDataset(torch.randint(1, 30522, (3200, 128)) * masks, masks, torch.randint(2, (3200,)))
loader = DataLoader(dataset, batch_size=32, shuffle=True)
with torch.device("cuda"):
    model = BertForSequenceClassification(BertConfig()).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5)

for batch in timed(loader, warm_up=20):
    tokens, mask, labels = (tensor.cuda() for tensor in batch)
    with torch.autocast("cuda", torch.bfloat16):
        loss = model(input_ids=tokens, attention_mask=mask, labels=labels).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
print(f"loss {loss.item():.3f}")
