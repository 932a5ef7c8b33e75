"""`control_app`: SGLang's profiling routes for a server of your own."""

import os
from pathlib import Path

from tracelamp.capture.api import Profile
from tracelamp.common.errors import UsageError
from tracelamp.common.extras import needs_extra

try:
    from starlette.applications import Starlette
except ImportError as error:
    raise ImportError(needs_extra("tracelamp.serving", "serve")) from error

from tracelamp.web.app import make_app
from tracelamp.web.profiles import Profiles

__all__ = ["control_app"]


def control_app(
    recorder: Profile, *, token: str | None = None, allowed_folder: str | os.PathLike[str] | None = None
) -> Starlette:
    """An ASGI app, to mount or serve, with /start_profile, /stop_profile, /server_info and /profile_status.

    `recorder` is what `tracelamp.profile()` returns. With no `token` only loopback is answered. Files are
    written only inside `allowed_folder`, which is the run folder by default.
    """
    if not isinstance(recorder, Profile):
        raise UsageError(
            f"recorder must be what tracelamp.profile() returns, not a {type(recorder).__name__}"
        )
    if token is not None and not (isinstance(token, str) and token):
        raise UsageError("token must be text that is not empty, or None")
    recorder._stand_by()
    return make_app(Profiles(recorder.path, Path(allowed_folder or recorder.path).absolute()), token)
