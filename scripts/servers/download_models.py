"""Downloads the models that the tests serve into the folder given."""

import sys
from pathlib import Path

from huggingface_hub import snapshot_download

for name in ("HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"):
    folder = Path(sys.argv[1], name.partition("/")[2])
    snapshot_download(name, local_dir=folder, allow_patterns=["*.json", "*.txt", "model.safetensors"])
