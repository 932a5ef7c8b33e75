"""The fields of /start_profile, checked."""

import os
import re
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tracelamp.capture.policy.request import SECONDS_FOR_ASKED_STEPS, Request
from tracelamp.common.stages import IDLE, stage_name

_ACTIVITIES = {"CPU": "ops", "GPU": "device", "XPU": "device", "MEM": "memory"}
_FLAGS = ("profile_by_stage", "with_stack", "record_shapes", "merge_profiles", "detailed_annotations")
FIELDS = (
    *_FLAGS,
    "output_dir",
    "start_step",
    "num_steps",
    "activities",
    "profile_stages",
    "profile_id",
    "profile_prefix",
    "min_batch",
)
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+=@:-]{0,63}")
_DIGITS = re.compile(r"[0-9]{1,15}")


class FieldError(Exception):
    """Its text never repeats the value."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field} {problem}.")
        self.field = field


@dataclass(frozen=True)
class Asked:
    request: dict[str, Any]
    start_step: int | None
    folder: Path
    profile_id: str
    prefix: str
    merged: bool


def parse(body: object, allowed: Path) -> Asked:
    if not isinstance(body, dict):
        raise FieldError("body", "must be a JSON object")
    given = {key: value for key, value in body.items() if value is not None}
    for key in given:
        if key not in FIELDS:
            raise FieldError(key if _NAME.fullmatch(key) else "body", "is not a field of /start_profile")
        if key in _FLAGS and not isinstance(given[key], bool):
            raise FieldError(key, "must be true or false")
    activities, stages, steps = _activities(given), _stages(given), _count(given, "num_steps", 1)
    min_batch = _count(given, "min_batch", 1)
    request = Request.checked(
        whole_block=True,
        steps=steps,
        by_stage=given.get("profile_by_stage", False),
        stages=stages,
        min_batch=min_batch,
        memory="memory" in activities,
        max_seconds=SECONDS_FOR_ASKED_STEPS,
    )
    left_out = {"ops", "device"} - activities | (set() if given.get("with_stack", True) else {"python"})
    return Asked(
        request=asdict(replace(request, left_out=sorted(left_out), shapes=given.get("record_shapes", True))),
        start_step=_count(given, "start_step", 0),
        folder=folder_inside(allowed, given.get("output_dir", "")),
        profile_id=_name(given, "profile_id") or str(time.time()),
        prefix=_name(given, "profile_prefix"),
        merged=given.get("merge_profiles", False),
    )


def folder_inside(allowed: Path, given: object) -> Path:
    try:
        if not isinstance(given, str | Path):
            raise TypeError
        folder = Path(os.path.realpath(allowed / given))
        os.fsencode(folder)
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
    except (TypeError, ValueError, OSError) as error:
        raise FieldError("output_dir", "must be the path of a folder") from error
    if not folder.is_relative_to(os.path.realpath(allowed)):
        raise FieldError("output_dir", f"must be inside {allowed}")
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise FieldError("output_dir", "must be a folder that the server can write to")
    return folder


def _count(given: dict[str, Any], field: str, least: int) -> int | None:
    """SGLang's own client sends numbers as text."""
    value = given.get(field)
    if value is None:
        return None
    if type(value) not in (int, str) or not _DIGITS.fullmatch(str(value)) or int(value) < least:
        raise FieldError(field, f"must be a whole number, {least} or more")
    return int(value)


def _name(given: dict[str, Any], field: str) -> str:
    value = given.get(field, "")
    if not isinstance(value, str) or (value and not _NAME.fullmatch(value)):
        raise FieldError(
            field, "must be up to 64 letters, digits and _.+=@:- that start with a letter or digit"
        )
    return value


def _activities(given: dict[str, Any]) -> set[str]:
    names = given.get("activities", ["CPU", "GPU"])
    if (
        not isinstance(names, list)
        or not names
        or not all(isinstance(at, str) and at in _ACTIVITIES for at in names)
    ):
        raise FieldError("activities", f"must be a list of some of {', '.join(_ACTIVITIES)}")
    return {_ACTIVITIES[name] for name in names}


def _stages(given: dict[str, Any]) -> list[str] | None:
    names = given.get("profile_stages")
    if names is not None and not (
        isinstance(names, list)
        and all(isinstance(at, str) and "," not in at and stage_name(at) not in (None, IDLE) for at in names)
    ):
        raise FieldError("profile_stages", "must be a list of names, such as prefill and decode")
    return names or None
