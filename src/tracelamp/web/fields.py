"""The fields of /start_profile, checked."""

import os
import re
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, get_type_hints

import msgspec
from msgspec import Meta

from tracelamp.capture.policy.request import SECONDS_FOR_ASKED_STEPS, Request
from tracelamp.common.stages import IDLE, stage_name

_ACTIVITIES = {"CPU": "ops", "GPU": "device", "XPU": "device", "MEM": "memory"}
_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.+=@:-]{0,63}"

# A type's description is what a client is told about a value that does not fit it.
_Flag = Annotated[bool, Meta(description="must be true or false")]
# SGLang's own client sends numbers as text.
_Step = Annotated[
    Annotated[int, Meta(ge=0, lt=10**15)] | Annotated[str, Meta(pattern=r"^[0-9]{1,15}\Z")] | None,
    Meta(description="must be a whole number, 0 or more"),
]
_Count = Annotated[
    Annotated[int, Meta(ge=1, lt=10**15)] | Annotated[str, Meta(pattern=r"^(?=0*[1-9])[0-9]{1,15}\Z")] | None,
    Meta(description="must be a whole number, 1 or more"),
]
_Name = Annotated[
    str,
    Meta(
        pattern=rf"^({_NAME})?\Z",
        description="must be up to 64 letters, digits and _.+=@:- that start with a letter or digit",
    ),
]
_Folder = Annotated[str, Meta(description="must be the path of a folder")]
_Activities = Annotated[
    tuple[Literal["CPU", "GPU", "XPU", "MEM"], ...],
    Meta(min_length=1, description=f"must be a list of some of {', '.join(_ACTIVITIES)}"),
]
_Stages = Annotated[tuple[str, ...], Meta(description="must be a list of names, such as prefill and decode")]


class _Body(msgspec.Struct):
    output_dir: _Folder = ""
    start_step: _Step = None
    num_steps: _Count = None
    min_batch: _Count = None
    activities: _Activities = ("CPU", "GPU")
    profile_by_stage: _Flag = False
    profile_stages: _Stages = ()
    with_stack: _Flag = True
    record_shapes: _Flag = True
    merge_profiles: _Flag = False
    detailed_annotations: _Flag = False  # Accepted for SGLang's clients. Steps always carry their labels.
    profile_id: _Name = ""
    profile_prefix: _Name = ""

    def __post_init__(self) -> None:
        if any("," in name or stage_name(name) in (None, IDLE) for name in self.profile_stages):
            raise ValueError


FIELDS = _Body.__struct_fields__
_TYPES = get_type_hints(_Body, include_extras=True)


class FieldError(Exception):
    """Its text never repeats the value."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field} {problem}.")
        self.field = field


@dataclass(frozen=True)
class ProfileRequest:
    request: dict[str, Any]
    start_step: int | None
    folder: Path
    profile_id: str
    prefix: str
    merged: bool


def parse(given: object, allowed: Path) -> ProfileRequest:
    body = _validated(given)
    activities = {_ACTIVITIES[name] for name in body.activities}
    request = Request.checked(
        whole_block=True,
        steps=_number(body.num_steps),
        by_stage=body.profile_by_stage,
        stages=body.profile_stages or None,
        min_batch=_number(body.min_batch),
        memory="memory" in activities,
        max_seconds=SECONDS_FOR_ASKED_STEPS,
    )
    left_out = {"ops", "device"} - activities | (set() if body.with_stack else {"python"})
    return ProfileRequest(
        request=asdict(replace(request, left_out=sorted(left_out), shapes=body.record_shapes)),
        start_step=_number(body.start_step),
        folder=folder_inside(allowed, body.output_dir),
        profile_id=body.profile_id or str(time.time()),
        prefix=body.profile_prefix,
        merged=body.merge_profiles,
    )


def _validated(given: object) -> _Body:
    if not isinstance(given, dict):
        raise FieldError("body", "must be a JSON object")
    fields = {name: value for name, value in given.items() if value is not None}
    # One at a time, since msgspec names the field only in a message that may repeat its value.
    for name, value in fields.items():
        if name not in FIELDS:
            raise FieldError(
                name if re.fullmatch(_NAME, name) else "body", "is not a field of /start_profile"
            )
        try:
            msgspec.convert({name: value}, _Body)
        except (msgspec.ValidationError, ValueError) as error:
            raise FieldError(name, _TYPES[name].__metadata__[-1].description) from error
    return msgspec.convert(fields, _Body)


def _number(given: int | str | None) -> int | None:
    return None if given is None else int(given)


def folder_inside(allowed: Path, given: str | Path) -> Path:
    try:
        folder = Path(os.path.realpath(allowed / given))
        os.fsencode(folder)
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
    except (ValueError, OSError) as error:
        raise FieldError("output_dir", "must be the path of a folder") from error
    if not folder.is_relative_to(os.path.realpath(allowed)):
        raise FieldError("output_dir", f"must be inside {allowed}")
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise FieldError("output_dir", "must be a folder that the server can write to")
    return folder
