"""Models for llama.cpp and whisper.cpp: a toy that knows one word, and whisper-tiny from its publisher."""

import json
import re
import struct
from urllib.request import urlopen

import gguf
import numpy as np

_WHISPER = "https://huggingface.co/openai/whisper-tiny/resolve/main/"
# From the names of transformers to OpenAI's own, in this order.
_RENAMED = {
    r"^model\.": "",
    r"\.layers\.": ".blocks.",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "final_layer_norm": "mlp_ln",
    "_layer_norm": "_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    **{
        "q_proj": "query",
        "k_proj": "key",
        "v_proj": "value",
        "out_proj": "out",
        "fc1": "mlp.0",
        "fc2": "mlp.2",
    },
}


def write_toy_llama(path, word):
    """Write a one-block llama that answers every prompt with `word`."""
    width, inner, noise = 64, 128, np.random.default_rng(0)
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), word]
    kinds = gguf.TokenType
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(512)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL, *[kinds.BYTE] * 256, kinds.NORMAL])
    shapes = {
        **{f"blk.0.attn_{part}": (width, width) for part in ("q", "k", "v", "output")},
        **{
            "blk.0.ffn_gate": (inner, width),
            "blk.0.ffn_up": (inner, width),
            "blk.0.ffn_down": (width, inner),
        },
        **{"token_embd": (len(tokens), width), "output": (len(tokens), width)},
    }
    tensors = {name: noise.normal(0, 0.01, shape) for name, shape in shapes.items()}
    tensors |= {name: np.ones(width) for name in ("blk.0.attn_norm", "blk.0.ffn_norm", "output_norm")}
    # Every token points the same way, and only the word's row of the output does too.
    tensors["token_embd"] += 1
    tensors["output"][-1] += 1
    for name, values in tensors.items():
        writer.add_tensor(f"{name}.weight", values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_whisper_tiny(path):
    """Download openai/whisper-tiny, and write it in whisper.cpp's format."""
    config, audio, vocabulary = (
        json.loads(_download(name)) for name in ("config.json", "preprocessor_config.json", "vocab.json")
    )
    sizes = [config["vocab_size"]]
    for context, side in (("source", "encoder"), ("target", "decoder")):
        keys = f"max_{context}_positions", "d_model", f"{side}_attention_heads", f"{side}_layers"
        sizes += [config[key] for key in keys]
    filters = np.array(audio["mel_filters"], np.float32)
    parts = [_ints(0x67676D6C, *sizes, config["num_mel_bins"], 1, *filters.shape), filters.tobytes()]
    byte_of = {letter: byte for byte, letter in gguf.vocab.bytes_to_unicode().items()}
    parts.append(_ints(len(vocabulary)))
    for token in sorted(vocabulary, key=vocabulary.get):
        parts += [_ints(len(token)), bytes(byte_of[letter] for letter in token)]
    for name, values in _safetensors(_download("model.safetensors")):
        for theirs, ours in _RENAMED.items():
            name = re.sub(theirs, ours, name)
        is_half = values.ndim > 1 and "positional" not in name
        shape = (len(values), 1) if re.search(r"conv\d.bias", name) else values.shape
        parts += [_ints(len(shape), len(name), is_half, *reversed(shape)), name.encode()]
        parts.append(values.astype(np.float16 if is_half else np.float32).tobytes())
    path.write_bytes(b"".join(parts))
    return path


def _download(name):
    with urlopen(_WHISPER + name, timeout=300) as answer:
        return answer.read()


def _ints(*values):
    return struct.pack(f"<{len(values)}i", *values)


def _safetensors(content):
    start = 8 + int.from_bytes(content[:8], "little")
    for name, entry in json.loads(content[8:start]).items():
        if name.startswith("model."):
            first, end = entry["data_offsets"]
            yield (
                name,
                np.frombuffer(content[start + first : start + end], np.float32).reshape(entry["shape"]),
            )
