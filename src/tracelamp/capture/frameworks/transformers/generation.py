"""Steps and stages in transformers' `generate` and `generate_batch`."""

import sys
import threading
from typing import Any

from tracelamp.capture.frameworks.stages import StageHook
from tracelamp.common.stages import DECODE, MIXED, PREFILL, Label


class GenerateHook(StageHook):
    """A call's prefill runs until its first token is chosen. Each later turn of its loop is a decode step."""

    module, purpose = "transformers.generation.utils", "stages in transformers' generate"

    def _attach(self, module: Any) -> None:
        self._followed = threading.Lock()  # One call at a time: not an assistant's, nor another thread's.
        self._local = threading.local()
        self._turns = 0
        self._decoding = Label(DECODE)
        self.around(module.GenerationMixin, "generate", self._entered, self._left)
        self.after(module.GenerationMixin, "_has_unfinished_sequences", self._turned)

    def _entered(self, model: Any, inputs: Any = None, *args: Any, **kwargs: Any) -> bool:
        outer = getattr(self._local, "is_followed", False)
        self._local.is_followed = self._followed.acquire(False)
        if self._local.is_followed:
            self._turns = 0
            given = (inputs, kwargs.get("input_ids"), kwargs.get("inputs_embeds"))
            shape = next(
                (at for at in (getattr(tensor, "shape", ()) for tensor in given) if len(at) > 1), None
            )
            is_text = shape is not None and (len(shape) == 2 or kwargs.get("inputs_embeds") is not None)
            self._begin(
                lambda: (PREFILL, shape and shape[0], shape[0] * shape[1] if shape and is_text else None)
            )
        return bool(outer)

    def _left(self, outer: bool) -> None:
        was_followed, self._local.is_followed = self._local.is_followed, outer
        if was_followed:
            self._end()
            self._followed.release()

    def _turned(self, goes_on: object) -> None:
        if goes_on is not True or not getattr(self._local, "is_followed", False):
            return
        self._turns += 1
        if self._turns == 1:
            loop = sys._getframe(2)
            rows = next(iter(getattr(loop.f_locals.get("input_ids"), "shape", ())), None)
            # With an assistant, a turn accepts any number of tokens.
            self._decoding = Label(DECODE, rows, None if "assisted" in loop.f_code.co_name else rows)
        else:
            self._begin(lambda: self._decoding)


class ContinuousBatchingHook(StageHook):
    module = "transformers.generation.continuous_batching.continuous_api"
    purpose = "stages in transformers' generate_batch"

    def _attach(self, module: Any) -> None:
        processor = module.ContinuousBatchProcessor
        self.before(
            processor, "_generation_step", lambda batch, *args, **kwargs: self._begin(lambda: _batch(batch))
        )
        self.after(processor, "prepare_next_batch", lambda has_work: None if has_work else self._end())


def _batch(processor: Any) -> tuple[str, int, int]:
    inputs = processor.inputs_and_outputs
    if hasattr(inputs, "io_pairs"):
        inputs = inputs.io_pairs[inputs.current_pair].host_io
    requests = inputs.requests_in_batch
    # A request's status says decoding already in its last chunk of prefill.
    stages = {DECODE if request.state.generated_len() else PREFILL for request in requests}
    return stages.pop() if len(stages) == 1 else MIXED, len(requests), sum(at.query_length for at in requests)
