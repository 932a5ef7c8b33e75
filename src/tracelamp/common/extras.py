"""What to say when an optional package is missing."""

# As in pyproject.toml. They are named, not the extra, so that the command works however tracelamp was installed.
PACKAGES = {"cluster": ("distributed", "fsspec"), "serve": ("starlette", "uvicorn"), "xla": ("grpcio",)}


def needs_extra(what: str, extra: str) -> str:
    return f"{what} needs the {extra} extra. Install it with: pip install {' '.join(PACKAGES[extra])}"
