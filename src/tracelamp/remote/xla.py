"""Captures from the profiler server of JAX or torch_xla, over its gRPC service."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tracelamp.common.errors import NothingToShowError, TracelampError, UsageError
from tracelamp.common.extras import needs_extra
from tracelamp.common.runfolder import appearing_whole
from tracelamp.model.protos import messages

_service = messages(
    "profiler",
    Request="1 duration_ms:uint64, 3 tools:string*, 4 options:Options, 5 repository_root:string, "
    "6 session_id:string, 7 host_name:string, 9 emit_xspace:bool",
    Options="2 host_tracer_level:uint32, 3 device_tracer_level:uint32, 4 python_tracer_level:uint32, "
    "5 version:uint32, 7 enable_hlo_proto:bool, 9 duration_ms:uint64",
    Response="7 empty_trace:bool, 8 xspace:bytes",
)
_METHOD = "/tensorflow.ProfilerService/Profile"
_ADDRESS = re.compile(r"(?:xla://)?(\[[0-9a-fA-F:]+\]|[\w.-]+):(\d{1,5})/?")
_CONNECT_SECONDS = 5
# Collecting a trace can take far longer than recording it, and a deadline that passes loses the data.
_COLLECT_SECONDS = 600


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def file_stem(self) -> str:
        return re.sub(r"[^\w.-]", "_", str(self))


def parse_targets(targets: list[str]) -> list[Address]:
    addresses = []
    for target in targets:
        for part in target.split(","):
            match = _ADDRESS.fullmatch(part.strip())
            if not target.startswith("xla://") or match is None or not 0 < int(match[2]) < 2**16:
                raise UsageError(f"{target!r} is not a target. Give xla://HOST:PORT, or several.")
            addresses.append(Address(match[1], int(match[2])))
    return list(dict.fromkeys(addresses))


def capture(addresses: list[Address], seconds: float, folder: Path) -> list[TracelampError]:
    """Writes one XSpace per host, all recorded at once. Returns the failures."""
    try:
        import grpc  # noqa: F401
    except ImportError as error:
        raise UsageError(needs_extra("Capturing from XLA", "xla")) from error
    with ThreadPoolExecutor(len(addresses)) as threads:
        outcomes = [
            threads.submit(_capture_one, address, seconds, folder.absolute()) for address in addresses
        ]
    failures = []
    for outcome in outcomes:
        try:
            outcome.result()
        except TracelampError as failure:
            failures.append(failure)
    return failures


def _capture_one(address: Address, seconds: float, folder: Path) -> None:
    response = _ask(address, seconds, folder)
    path = folder / f"{address.file_stem}.xplane.pb"
    if response.xspace:
        with appearing_whole(path) as partial:
            partial.write_bytes(response.xspace)
    elif response.empty_trace:
        raise idle(address, seconds)
    elif not path.exists():
        raise TracelampError(
            f"{address} is an older server, which writes to its own disk: the trace is at {path} there. "
            "Copy it here, or give -o a folder that both machines share."
        )


def idle(where: object, seconds: float) -> NothingToShowError:
    return NothingToShowError(
        f"{where} answered, but its job was idle: it ran no XLA program in those {seconds:g} s. "
        "Capture while it is working, or for longer with --seconds."
    )


def _ask(address: Address, seconds: float, folder: Path) -> "_service.Response":  # type: ignore[name-defined]
    import grpc

    try:
        socket.create_connection((address.host.strip("[]"), address.port), _CONNECT_SECONDS).close()
    except ConnectionRefusedError as error:
        raise TracelampError(
            f"Nothing listens at {address}: the port is closed. Start XLA's profiler server in the job, with "
            "tracelamp run --xla-port, jax.profiler.start_server or torch_xla's start_server."
        ) from error
    except OSError as error:
        raise TracelampError(
            f"Cannot reach {address}: {error}. Check the host name and the firewall."
        ) from error
    duration_ms = max(round(seconds * 1000), 1)
    # With version 1 the server defaults nothing. It times the capture by the duration in the options.
    levels = {"version": 1, "host_tracer_level": 2, "device_tracer_level": 1, "enable_hlo_proto": True}
    request = _service.Request(
        duration_ms=duration_ms,
        options={**levels, "duration_ms": duration_ms},
        emit_xspace=True,
        # An older server ignores that, and writes <root>/<session>/<host>.xplane.pb itself.
        repository_root=str(folder.parent),
        session_id=folder.name,
        host_name=address.file_stem,
    )
    settings = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
    try:
        with grpc.insecure_channel(str(address), settings) as channel:
            reply = channel.unary_unary(_METHOD)(
                request.SerializeToString(), timeout=seconds + _COLLECT_SECONDS
            )
    except grpc.RpcError as error:
        explanation = {
            "INTERNAL": "A process allows one capture at a time: wait for the other to end.",
            "UNIMPLEMENTED": "It is a gRPC server, but not XLA's profiler. Check the port.",
            "UNAVAILABLE": "It is not XLA's profiler server, or the job ended during the capture.",
        }.get(error.code().name, "See the job's log.")
        raise TracelampError(
            f"The capture from {address} failed ({error.details()}). {explanation}"
        ) from error
    return _service.Response.FromString(reply)
