"""The status of a process that cannot answer, from its files and its fault handler."""

import re

from tracelamp.common import roles
from tracelamp.common.sockets import Message
from tracelamp.readers.records import read_step_log
from tracelamp.remote.job import Job, Process

_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')


def what_is_known(job: Job, process: Process, *, with_stacks: bool) -> Message:
    status: Message = {"pid": process.peer.pid, "rank": process.rank, "state": "not answering"}
    if found := job.manifest_of(process.peer):
        status |= {"host": found[1]["host"], "steps_finished": int(read_step_log(found[0])["count"].sum())}
    if with_stacks:
        status["threads"] = _threads(process.peer.dump_stacks())
    return status


def _threads(dump: str) -> list[Message]:
    """The main thread is dumped last, and each thread's innermost frame first."""
    threads = []
    for block in reversed(dump.strip().split("\n\n")):
        places = [
            (*roles.classify(at[1], at[3]), at[2], at[3])
            for at in map(_FRAME.fullmatch, block.splitlines())
            if at
        ]
        if places and "tracelamp/capture/" not in places[-1][1]:
            places.reverse()
            _, path, line, _ = places[roles.owning_index([place[0] for place in places])]
            frames = [{"line": f"{at[1]}:{at[2]}", "function": at[3], "source": ""} for at in places]
            threads.append({"name": block.partition(" (")[0], "line": f"{path}:{line}", "frames": frames})
    return threads
