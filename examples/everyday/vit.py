"""Classifies made-up images with ViT base in BF16, with random weights."""

import torch
from stopwatch import timed
from transformers import ViTConfig, ViTForImageClassification

torch.manual_seed(0)
with torch.device("cuda"):
    model = ViTForImageClassification(ViTConfig(num_labels=1000)).to(torch.bfloat16).eval()
    images = torch.randn(8, 64, 3, 224, 224, dtype=torch.bfloat16)
predictions = []

for step in timed(range(150), warm_up=20):
    with torch.no_grad():
        predictions += model(pixel_values=images[step % 8]).logits.argmax(-1).tolist()
print(f"{len(predictions)} images")
