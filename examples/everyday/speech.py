"""Transcribes made-up recordings with a model that has the sizes of Whisper small and random FP16 weights."""

import torch
from stopwatch import timed
from transformers import AutoModelForSpeechSeq2Seq, WhisperConfig

torch.manual_seed(0)
config = WhisperConfig(
    d_model=768,
    encoder_layers=12,
    decoder_layers=12,
    encoder_attention_heads=12,
    decoder_attention_heads=12,
    encoder_ffn_dim=3072,
    decoder_ffn_dim=3072,
)
with torch.device("cuda"):
    model = AutoModelForSpeechSeq2Seq.from_config(config, dtype=torch.float16).eval()
    recordings = torch.randn(8, 4, 80, 3000, dtype=torch.float16)

for features in timed(recordings, warm_up=2):
    print(model.generate(features, max_new_tokens=32)[0, -8:].tolist())
