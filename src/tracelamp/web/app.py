"""The routes."""

import json
from collections.abc import Awaitable, Callable

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from tracelamp._version import __version__
from tracelamp.web import access, fields
from tracelamp.web.profiles import Profiles, StateError

MOST_BODY_BYTES = 16 << 10

_Handler = Callable[[Request], Awaitable[Response]]


class _TooLargeError(Exception):
    pass


def make_app(profiles: Profiles, token: str | None) -> Starlette:
    async def start(request: Request) -> Response:
        body = await _body(request)
        await run_in_threadpool(lambda: profiles.start(fields.parse(body, profiles.allowed)))
        return PlainTextResponse("Start profiling.\n")

    async def stop(request: Request) -> Response:
        problems = await run_in_threadpool(profiles.stop)
        return PlainTextResponse(
            "".join(f"{line}\n" for line in ["Stop profiling. This will take some time.", *problems])
        )

    async def server_info(request: Request) -> Response:
        return JSONResponse(
            {"tracelamp": __version__, "tp_size": await run_in_threadpool(profiles.rank_count)}
        )

    async def status(request: Request) -> Response:
        return Response(json.dumps(profiles.status()), media_type="application/json")

    return Starlette(
        routes=[
            Route("/start_profile", _guarded(start, token), methods=["GET", "POST"]),
            Route("/stop_profile", _guarded(stop, token), methods=["GET", "POST"]),
            Route("/server_info", _guarded(server_info, token)),
            Route("/profile_status", _guarded(status, token)),
        ]
    )


def _guarded(handler: _Handler, token: str | None) -> _Handler:
    async def answer(request: Request) -> Response:
        if refused := access.refusal(request.headers, request.client.host if request.client else None, token):
            challenge = {"WWW-Authenticate": "Bearer"} if refused[0] == 401 else None
            return JSONResponse({"error": refused[1]}, refused[0], challenge)
        if request.method == "HEAD" and request.url.path.endswith("_profile"):
            return Response(status_code=405)  # Starlette adds it to every GET, but it must change nothing.
        try:
            return await handler(request)
        except fields.FieldError as error:
            return JSONResponse({"error": str(error), "field": error.field}, 400)
        except StateError as error:
            return JSONResponse({"error": str(error)}, 409)
        except _TooLargeError:
            return JSONResponse({"error": f"The body may be {MOST_BODY_BYTES} bytes at most."}, 413)

    return answer


async def _body(request: Request) -> object:
    data = b""
    try:
        async for piece in request.stream():
            data += piece
            if len(data) > MOST_BODY_BYTES:
                raise _TooLargeError
        body = json.loads(data.strip() or b"{}")
    except (ValueError, RecursionError, ClientDisconnect) as error:
        raise fields.FieldError("body", "must be a JSON object") from error
    return {} if body is None else body
