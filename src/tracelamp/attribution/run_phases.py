"""Gives each sample of a whole run its phase."""

from typing import NamedTuple

from tracelamp.common import roles
from tracelamp.common.runfolder import BEFORE_WORK, EVAL_MODE, PACKAGE, PROFILER
from tracelamp.model.arrays import NONE
from tracelamp.model.samples import Samples, Sum
from tracelamp.readers.dialects.run_phases import COLLECTIVE, NO_GRAD, ROLLOUT, TEST, said_by

_UPDATING = ("backward", "optimizer")
_LEAST_STEPS = 3  # With fewer, work that only the first step has may be a step's all the same.
_MOSTLY_IN_EVAL_MODE = 0.8
_MOSTLY_FORWARD = 0.6
_NEXT_TO_ALL = 0.95
LEAST_VISIT_NS = 80_000_000  # Two samples. A line of a short step gets one at a time, however often it runs.


class Context(NamedTuple):
    """What a node and the frames around it say."""

    in_step: str = "other"  # The phase within a step.
    activity: str = ""  # evaluation, checkpoint, compiling or the profiler's own.
    entry: int = NONE  # The node at which that began.
    owner: int = NONE  # The innermost node with a line of the user's, a model's or a trainer's.
    eval_mode_entry: int = NONE  # The outermost node that runs the model in eval() mode, and little else.
    package: str = ""  # Being imported.
    is_rollout: bool = False
    is_test: bool = False
    waits_for_ranks: bool = False


class RunPhases:
    """`contexts` and `updates` are by node, with a last entry for a sample that has no frame."""

    def __init__(self, samples: Samples, steps: int, *, trains: bool) -> None:
        self._samples, self._steps, self._trains = samples, steps, trains
        self._said = [said_by(frame) for frame in samples.frames]
        self.contexts = [Context()] * (len(samples.parent) + 1)
        for node, parent in enumerate(samples.parent):
            self.contexts[node] = self._placed(self.contexts[parent], node)
        working = [at for at in samples.sums if not at.flags & BEFORE_WORK]
        forward = [at for at in working if self.contexts[at.node].in_step == "forward"]
        self._time, self._forward = map(samples.with_descendants, (working, forward))
        self._in_eval_mode = samples.with_descendants([at for at in working if at.flags & EVAL_MODE])
        self.updates = samples.with_descendants(
            [at for at in working if self.contexts[at.node].in_step in _UPDATING]
        )
        self._has_rollout = [said == ROLLOUT for said, _ in self._said] + [False]
        for node in reversed(range(len(samples.parent))):
            self._has_rollout[samples.parent[node]] |= self._has_rollout[node]
        for node, parent in enumerate(samples.parent):
            self.contexts[node] = self._with_activity(self.contexts[parent], node)

    def of(self, known: Sum) -> tuple[str, int]:
        """Its phase, and the node at which an evaluation, a checkpoint or a compilation began."""
        context = self.contexts[known.node]
        if context.activity in (PROFILER, "compiling"):
            return context.activity, context.entry
        is_early = bool(known.flags & BEFORE_WORK or context.package)
        if is_early and self._is_startup(known, context):
            return "startup", NONE
        if context.activity:
            return context.activity, context.entry
        if known.flags & EVAL_MODE and context.eval_mode_entry != NONE and not context.is_rollout:
            return "evaluation", context.eval_mode_entry
        return "startup" if self._is_startup(known, context) else context.in_step, NONE

    def _is_startup(self, known: Sum, context: Context) -> bool:
        """What came before any work, and what only the first step had. With no steps, only imports."""
        seen = self._samples.seen
        if context.package and (known.flags & BEFORE_WORK or seen[known.node].last_step == 0):
            return True
        if context.is_test or not self._steps:
            return False
        is_first_steps = context.owner != NONE and seen[context.owner].last_step == 0
        return bool(known.flags & BEFORE_WORK) or (is_first_steps and self._steps >= _LEAST_STEPS)

    def _placed(self, outer: Context, node: int) -> Context:
        frame, (said, _) = self._samples.frames[node], self._said[node]
        if frame.role == PACKAGE:
            return outer._replace(package=frame.function.removeprefix("import "))
        if roles.takes_over(frame.role, "user"):
            outer = outer._replace(owner=node, package="")
        # Transforms and recomputation are not the forward pass, but an optimizer's closure is.
        if said in (*_UPDATING, "data") or (said == "forward" and outer.in_step not in ("data", "backward")):
            return outer._replace(in_step=said)
        # A trainer may run the user's whole step inside the optimizer's.
        if frame.role == "user" and outer.in_step == "optimizer" and not frame.function.endswith("step"):
            return outer._replace(in_step="other")
        if said == COLLECTIVE:
            return outer._replace(waits_for_ranks=True)
        return outer._replace(is_test=True) if said == TEST else outer

    def _with_activity(self, outer: Context, node: int) -> Context:
        (said, is_guess), own = self._said[node], self.contexts[node]
        activity = PROFILER if self._samples.frames[node].role == PROFILER else said
        if said == NO_GRAD and self._only_scores(node):
            activity = "evaluation"
        is_rollout = outer.is_rollout or (said == ROLLOUT and not (outer.activity or self.updates[node]))
        if activity not in (PROFILER, "compiling"):
            is_free = outer.activity in ("", "evaluation") and own.in_step == "other" and not own.is_test
            is_free &= not is_guess or self._is_beside_the_steps(node)
            is_saving = activity == "checkpoint" and not (is_guess and self._forward[node])
            is_evaluating = activity == "evaluation" and self._trains and not is_rollout
            activity = activity if is_free and (is_saving or is_evaluating) else outer.activity
        entry = outer.entry if activity == outer.activity else node
        by_mode = (
            node if outer.eval_mode_entry == NONE and self._runs_in_eval_mode(node) else outer.eval_mode_entry
        )
        return own._replace(activity=activity, entry=entry, eval_mode_entry=by_mode, is_rollout=is_rollout)

    def _is_beside_the_steps(self, node: int) -> bool:
        """A name is not believed of what holds the training itself. JAX has no frames that show an update."""
        is_all = self._time[node] >= _NEXT_TO_ALL * self._time[NONE] and not self.updates[NONE]
        seen = self._samples.seen[node]
        return not (self.updates[node] or (is_all and seen.steps > 2 * seen.visits))

    def _only_scores(self, node: int) -> bool:
        """A long stretch of little but forward passes, now and then. A teacher's come with every step."""
        seen, time = self._samples.seen[node], self._time[node]
        is_rare = seen.steps <= self._steps / 2 and time >= seen.visits * LEAST_VISIT_NS
        return is_rare and self._forward[node] >= _MOSTLY_FORWARD * time and not self._has_rollout[node]

    def _runs_in_eval_mode(self, node: int) -> bool:
        return bool(
            self._samples.model_trains
            and self._forward[node]
            and not self.updates[node]
            and not (self._has_rollout[node] or self.contexts[node].is_test)
            and self._in_eval_mode[node] >= _MOSTLY_IN_EVAL_MODE * self._time[node]
        )
