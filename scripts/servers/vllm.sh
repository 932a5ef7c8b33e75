#!/usr/bin/env bash
# Builds an environment in $1 with vLLM compiled for a CPU, since its wheels are for CUDA.
set -euo pipefail
micromamba create --quiet --yes --prefix "$1" --channel conda-forge python=3.11 'pytorch=2.9.1=cpu_generic*' \
    'torchvision=0.24.*=cpu*' libnuma pip numpy ninja 'setuptools<80' setuptools-scm wheel packaging jinja2 regex
export PATH="$1/bin:$PATH" VLLM_TARGET_DEVICE=cpu
export VLLM_CPU_DISABLE_AVX512=true  # With it, the build clones oneDNN from the network.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
pip install --quiet 'cmake>=3.26,<4'
VLLM_VERSION_OVERRIDE=0.13.0 pip download --quiet --no-deps --no-binary vllm --no-build-isolation vllm==0.13.0 -d "$work"
tar -C "$work" -xf "$work/vllm-0.13.0.tar.gz"
CPATH="$1/include" LIBRARY_PATH="$1/lib" CMAKE_PREFIX_PATH="$1" MAX_JOBS=2 CMAKE_BUILD_TYPE=Release \
    VLLM_VERSION_OVERRIDE=0.13.0+cpu pip wheel --quiet --no-deps --no-build-isolation -w "$work" "$work/vllm-0.13.0"
pip install --quiet -r "$work/vllm-0.13.0/requirements/common.txt" numba==0.61.2
pip install --quiet --no-deps "$work"/vllm-0.13.0+cpu*.whl
