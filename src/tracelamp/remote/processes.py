"""What the system says of a process on this machine."""

import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from tracelamp.liveness import is_alive


def lineage(pid: int) -> list[int]:
    """A live process and its ancestors, short of the first process, which is everyone's."""
    found = [pid] if is_alive(pid) else []
    with suppress(psutil.Error):
        while found and (parent := psutil.Process(found[-1]).ppid()) > 1:
            found.append(parent)
    return found


def command_lines() -> Iterator[tuple[list[str], Path | None]]:
    """Of every process that may be inspected, with its working folder if that may be too."""
    for process in psutil.process_iter(["cmdline", "cwd"]):
        if arguments := process.info["cmdline"]:
            yield arguments, Path(process.info["cwd"]) if process.info["cwd"] else None


def listener_environment(host: str, port: int, program: str) -> dict[str, str] | None:
    """Of the process that listens there, if its command line names `program`: a tunnel or a proxy is not it."""
    with suppress(psutil.Error, OSError, UnicodeError):
        own = {at.address for addresses in psutil.net_if_addrs().values() for at in addresses} | {"0.0.0.0"}
        if own.isdisjoint(found[4][0] for found in socket.getaddrinfo(host, port)):
            return None
        for at in psutil.net_connections("tcp"):
            if at.status == psutil.CONN_LISTEN and at.laddr and at.laddr.port == port and at.pid:
                process = psutil.Process(at.pid)
                # A process that renames itself overwrites what the system shows of its environment.
                if program in " ".join(process.cmdline()) and "PATH" in (environment := process.environ()):
                    return environment
    return None


def has_handler(pid: int, signal_number: int) -> bool:
    """False where that cannot be known. psutil has nothing on signals, so this reads Linux's own mask."""
    with suppress(OSError, ValueError):
        mask = (
            Path(f"/proc/{pid}/status")
            .read_text(errors="replace")
            .partition("\nSigCgt:")[2]
            .partition("\n")[0]
        )
        return bool(int(mask, 16) >> (signal_number - 1) & 1)
    return False
