"""Puts the models that the tests serve into the folder given."""

import sys
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download

downloaded, made = Path(sys.argv[1], "distilgpt2"), Path(sys.argv[1], "llama")
snapshot_download(
    "distilbert/distilgpt2", local_dir=downloaded, allow_patterns=["*.json", "*.txt", "model.safetensors"]
)

# The servers' usual architecture. What it says does not matter, so its weights are random.
torch.manual_seed(0)
tokenizer = transformers.AutoTokenizer.from_pretrained(downloaded)
config = transformers.LlamaConfig(
    vocab_size=len(tokenizer),
    hidden_size=192,
    intermediate_size=512,
    num_hidden_layers=30,
    num_attention_heads=3,
    num_key_value_heads=1,
    bos_token_id=tokenizer.bos_token_id,
    eos_token_id=tokenizer.eos_token_id,
)
transformers.LlamaForCausalLM(config).save_pretrained(made)
for name in ("vocab.json", "merges.txt", "tokenizer.json"):
    (made / name).write_bytes((downloaded / name).read_bytes())
(made / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
