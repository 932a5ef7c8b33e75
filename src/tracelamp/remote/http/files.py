"""The trace files that a server writes. It writes them under their final names, so each must be checked."""

import shutil
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from tracelamp.common.errors import TracelampError
from tracelamp.loading.load import load
from tracelamp.readers.streams import Stream
from tracelamp.remote.collect import link_or_copy
from tracelamp.remote.http.client import POLL_SECONDS

_APPEAR_SECONDS = 10.0


def is_whole(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            stream, tail = Stream(path, file), b""
            for block in stream.blocks:
                tail = (tail + block)[-100:]
    except OSError:
        return False
    return (
        stream.damage is None
        and tail.rstrip().endswith(b"}")
        and (stream.is_compressed or b"traceName" in tail or b"]" in tail)
    )


def wait_for(find: Callable[[], list[Path]], count: int) -> list[Path]:
    """The files, once that many are whole or nothing has changed for a while."""
    sizes, deadline = None, 0.0
    while True:
        now = {path: path.stat().st_size for path in find() if path.exists()}
        if now != sizes:
            sizes, deadline = now, time.monotonic() + _APPEAR_SECONDS
        elif (len(now) >= count and all(map(is_whole, now))) or time.monotonic() > deadline:
            return list(now)
        time.sleep(POLL_SECONDS)


def bring(paths: list[Path], folder: Path, *, move: bool) -> list[Path]:
    for path in paths:
        if not (folder / path.name).exists():
            (shutil.move if move else link_or_copy)(str(path), str(folder / path.name))
    return [folder / path.name for path in paths]


def stage_counts(paths: list[Path], min_batch: int) -> Counter[str | None]:
    """The steps of the first rank in these files."""
    windows = load(paths).windows
    steps = [step for window in windows if window.rank == windows[0].rank for step in window.steps]
    return Counter(
        at.stage for at in steps if at.stage == "prefill" or (at.batch_size or min_batch) >= min_batch
    )


def not_visible(folder: Path) -> TracelampError:
    return TracelampError(
        f"The server says that it wrote a trace, and none is in {folder}: this machine cannot see its output "
        "folder. Give --server-dir a folder that has the same path on both, or run tracelamp beside the server."
    )
