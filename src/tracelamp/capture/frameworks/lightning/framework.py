"""Lightning's hooks, for a trainer that was not given our profiler."""

import sys
from functools import partial

from tracelamp.capture.frameworks.base import Framework, Host
from tracelamp.capture.frameworks.lightning.actions import Actions
from tracelamp.capture.runtime.patches import Patches

PACKAGES = ("lightning.pytorch", "pytorch_lightning")


class Lightning(Framework):
    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.actions = Actions(host.dispatcher)

    def attach(self) -> None:
        for package in PACKAGES:
            listen = partial(ProfilerHook, package, self.actions)
            self.once_imported(package, partial(self.hook, "steps from Lightning", listen))

    def recording_ends(self) -> None:
        self.actions.end_loop()


class ProfilerHook(Patches):
    """Listens in on whichever of Lightning's own profilers the trainer has, which is one even by default."""

    def __init__(self, package: str, actions: Actions) -> None:
        super().__init__()
        base = sys.modules[f"{package}.profilers"].Profiler
        self.before(base, "setup", lambda profiler, *args, **kwargs: actions.begin_loop(profiler))
        self.before(base, "describe", lambda profiler: actions.end_loop())
        for kind in base.__subclasses__():
            if kind.__module__.startswith(package):
                self.before(kind, "start", lambda profiler, action_name: actions.start(action_name))
                self.before(kind, "stop", lambda profiler, action_name: actions.stop(action_name))
