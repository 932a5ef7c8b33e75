"""Tells which server it is, and captures from it."""

from collections.abc import Callable

from tracelamp.common.errors import TracelampError, UsageError
from tracelamp.common.findings import some_of
from tracelamp.common.stages import SERVING_STAGES
from tracelamp.remote.http.client import CaptureSpec, Client, json_object
from tracelamp.remote.http.ours import Ours
from tracelamp.remote.http.sglang import Sglang
from tracelamp.remote.http.vllm import Vllm


def capture(url: str, key: str | None, spec: CaptureSpec, say: Callable[[str], None]) -> list[str]:
    """Puts the traces in `spec.folder`, and returns the ranks' failures."""
    client = Client(url, key, spec.timeout)
    kind = _identify(client)
    if kind is not Ours:
        if spec.request.memory:
            raise UsageError(
                f"{kind.name} cannot record memory with its trace. Start it under tracelamp run for that."
            )
        if unknown := set(spec.request.stages) - set(SERVING_STAGES):
            raise UsageError(
                f"{kind.name} has no stage {some_of(unknown)}. Its stages are {', '.join(SERVING_STAGES)}."
            )
    say(f"{client.url} is {kind.name}")
    return kind(client, spec, say).capture()


def _identify(client: Client) -> type[Ours | Sglang | Vllm]:
    response = client.send("GET", "/server_info")
    if response.status_code in (401, 403):
        client.require(response, "")
    info = json_object(response) if response.is_success else client.get_object("/get_server_info")
    if "tracelamp" in info:
        return Ours
    if "tp_size" in info:
        return Sglang
    if "vllm_config" in info or "version" in client.get_object("/version"):
        return Vllm
    raise TracelampError(
        f"{client.url} is not SGLang, vLLM or a tracelamp control app: it answered {response.status_code} to "
        "/server_info, and has no /version. Give the server's own address, not a router's."
    )
