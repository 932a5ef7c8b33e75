#!/usr/bin/env bash
# Builds an environment in $1 in which the real SGLang server runs on a CPU.
set -euo pipefail
python3 -m venv "$1"
"$1/bin/pip" install --quiet --no-deps sglang==1.0.1
"$1/bin/pip" install --quiet torch==2.14.1 torchvision==0.29.1 transformers==5.19.0 aiohttp anthropic \
    apache-tvm-ffi==0.1.11 blake3 compressed-tensors==0.18.0 distro easydict einops fastapi gguf interegular \
    IPython llguidance msgspec orjson openai==2.8.0 openai-harmony==0.0.4 partial_json_parser pillow \
    prometheus-client protobuf psutil pybase64 pydantic python-multipart pyzmq requests scipy sentencepiece \
    setproctitle soundfile tiktoken uvicorn uvloop watchfiles xgrammar==0.2.9 xxhash zstandard 'meteorjson<4' \
    jsonschema dill
