"""Traces behind an fsspec URL, such as s3://bucket/run.

The listing is mirrored as a local tree of empty files, with only our small records fetched, so that one search serves
both. A trace is downloaded by whichever process reads it.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from glob import has_magic
from pathlib import Path, PurePosixPath
from typing import Any

from tracelamp.common import runfolder
from tracelamp.common.errors import InputError, UsageError
from tracelamp.loading.sources import Discovered, search

_RECORDS = (
    runfolder.MANIFEST,
    runfolder.STEP_LOG,
    runfolder.MEMORY_LOG,
    runfolder.SAMPLES,
    runfolder.EXIT_RECORD,
)
_PACKAGES = {"s3": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs"}


def discover(url: str) -> Discovered:
    with _explained(url, f"Cannot list {url}: "), tempfile.TemporaryDirectory() as scratch:
        system, path = _open(url)
        matches = system.glob(path) if has_magic(path) else [path]
        listed = {name: info for match in matches for name, info in system.find(match, detail=True).items()}
        sizes = {
            name: info["size"] or 0
            for name, info in listed.items()
            if not name.endswith("/") and ".." not in name.split("/")
        }
        if not sizes:
            raise InputError(f"{url!r} matches no file or folder. Check the address.")
        records = [name for name in sizes if name.endswith(_RECORDS)]
        contents = (
            system.cat_ranges(records, [0] * len(records), [sizes[at] for at in records]) if records else []
        )
        fetched = dict(zip(records, contents, strict=True))
        local = {Path(scratch, name.lstrip("/")): name for name in sizes}
        for mirror, name in local.items():
            mirror.parent.mkdir(parents=True, exist_ok=True)
            mirror.write_bytes(fetched[name] if isinstance(fetched.get(name), bytes) else b"")
        found = search([scratch])
        for source in found.sources + found.repeats:
            names = [local[file] for file in source.files()]
            source.urls = [system.unstrip_protocol(name) for name in names]
            source.size = sum(map(sizes.__getitem__, names))
            source.named = list(sizes) == [path]

        def shown(mirror: Path) -> Path:
            return Path(f"{url.partition(':')[0]}:", PurePosixPath(mirror.relative_to(scratch)))

        return found.renamed(shown)


def download(url: str, target: Path) -> None:
    with _explained(url, ""):
        system, path = _open(url)
        target.parent.mkdir(exist_ok=True)
        with system.open(path, "rb") as stored, target.open("wb") as copy:
            shutil.copyfileobj(stored, copy, 8 << 20)


def _open(url: str) -> tuple[Any, str]:
    import fsspec

    system, path = fsspec.core.url_to_fs(url)
    system.invalidate_cache()
    return system, path


@contextmanager
def _explained(url: str, lead: str) -> Iterator[None]:
    scheme = url.partition(":")[0]
    try:
        yield
    except ImportError as error:
        packages = f"fsspec {_PACKAGES.get(scheme, '')}".strip()
        raise UsageError(
            f"Reading {scheme}:// needs more packages ({error}). Install them with: pip install {packages}"
        ) from error
    except InputError:
        raise
    except Exception as error:  # Each store has errors of its own.
        raise InputError(
            f"{lead}{type(error).__name__}: {error}. Check the address and your credentials."
        ) from error
