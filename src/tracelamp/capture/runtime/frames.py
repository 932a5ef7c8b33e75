"""Whose code a live frame runs. Traced lines and sampled stacks both go by this."""

import os
import sys
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

from tracelamp.capture.runtime.source import source_line
from tracelamp.common import roles
from tracelamp.common.runfolder import SourceFrame
from tracelamp.common.text import encodable


class Code(NamedTuple):
    """All that decides a frame's role. Unlike the frame, it keeps none of the job's objects alive."""

    file: str
    function: str
    module: str
    is_generated: bool

    @classmethod
    def of(cls, frame: FrameType) -> "Code":
        return cls.in_scope(frame.f_code, frame.f_globals)

    @classmethod
    def in_scope(cls, code: CodeType, scope: dict[str, Any]) -> "Code":
        # Inductor's output defines that name, and may be in a cache folder of any name.
        return cls(code.co_filename, code.co_name, str(scope.get("__name__")), "async_compile" in scope)

    def classify(self, working_folder: str) -> tuple[roles.Role, str]:
        """Its role, and its path as shown."""
        role, path = roles.classify(self.file, self.function)
        if path == "<string>" and self.module == "__main__" and sys.argv[:1] == ["-c"]:
            return "user", path
        if role != "user":
            return role, path
        if self.is_generated:
            return "generated", Path(path).name
        package = self.module.partition(".")[0]
        _, found, rest = path.replace(os.sep, "/").rpartition(f"/{package}/")
        if found and roles.is_framework(package):  # Installed in editable mode.
            return roles.package_role(f"{package}/{rest}", self.function), f"{package}/{rest}"
        return role, path.removeprefix(working_folder)


def source_frame(file: str, function: str, line: int, working_folder: str) -> SourceFrame:
    """For a frame that a compiler names, and that is not running."""
    role, path = Code(file, function, "", False).classify(working_folder)
    return SourceFrame(encodable(path), encodable(function), line, role, source_line(file, line))
