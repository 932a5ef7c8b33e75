"""What the names in a sampled frame say of the job's phase: those of frameworks, and those that users choose."""

import re

from tracelamp.common.memo import memoized
from tracelamp.common.runfolder import BLOCK, SampledFrame

# Beside phases, a frame can say that it runs a test, makes training data, turns gradients off or waits for ranks.
TEST, ROLLOUT, NO_GRAD, COLLECTIVE = "test", "rollout", "no grad", "collective"

_INSTALLED = {
    "forward": r"torch/nn/modules/module\.py:_call_impl",
    "optimizer": r"torch/optim/optimizer\.py:(wrapper|zero_grad)|torch/nn/utils/clip_grad\.py:.*",
    "data": r"torch/utils/data/dataloader\.py:__(next|iter)__",
    "evaluation": r".*/loops/evaluation_loop\.py:run|(transformers|trl)/.*trainer.*\.py:_?(evaluate|predict)",
    "checkpoint": r"torch/serialization\.py:save|torch/distributed/checkpoint/.*:(async_)?save(_state_dict)?"
    r"|safetensors/.*:save(_file|_model)?|(orbax|flax)/.*:(save\w*|wait_until_finished)"
    r"|.*:_?save_(checkpoint|pretrained|model|state)|.*/callbacks/model_checkpoint\.py:_save\w+",
    "compiling": r"jax/_src/.*:(trace_to_jaxpr\w*|lower_sharding_computation|backend_compile\w*)",
    COLLECTIVE: r"torch/distributed/distributed_c10d\.py:.*",
    ROLLOUT: r"transformers/generation/utils\.py:generate",
    TEST: r"_pytest/runner\.py:pytest_runtest_(setup|call)|unittest/case\.py:_callTestMethod",
}
_SAVED = r"(checkpoint|ckpt|model|state|weights|params|snapshot)"
_FUNCTIONS = {
    ROLLOUT: r"\w*(rollout|collect|self_?play|experience|trajector|action)\w*",
    "checkpoint": rf"_*(save|checkpoint|\w*(save|write|dump)\w*_{_SAVED}\w*)",
    "evaluation": r"(?!\w*train)_*((\w+_)?(eval|evaluate|evaluation|validate|validation)(_\w+)?"
    r"|estimate_loss|(val|valid|test)(_epoch|_loop|_step)?)",
}
_SOURCES = {
    ROLLOUT: r"rollout|(?<![a-z])actions?\b|\benvs?\.step\(",
    "checkpoint": rf"(save|dump|write)\w*(_{_SAVED}|\(.*state_dict)|\b(save|ckpt|checkpoint)\w*_(every|interval|freq)",
    "evaluation": r"^(?!.*(train\w*|fit)\().*\b((run_)?(evaluate|validate)\w*\(|[xy]_(val|test)\b"
    r"|(eval|val|valid|validation|test)_?(every|interval|freq|step|iters|loader|dataloader|dl|batch|[xy]\b))",
    NO_GRAD: r"^\s*with\b.*\b(no_grad|inference_mode)\(",
}
_NOT_CODE = re.compile(r"\"[^\"]*\"|'[^']*'|#.*")


@memoized
def said_by(frame: SampledFrame) -> tuple[str, bool]:
    """The phase, or nothing; and whether that is only a guess from the user's words."""
    name = frame.function.rpartition(".")[2]
    if frame.role in ("backward", "compile"):
        return "backward" if frame.role == "backward" else "compiling", False
    if frame.role not in ("user", BLOCK):
        place = f"{frame.path}:{name}"
        return next((said for said, known in _INSTALLED.items() if re.fullmatch(known, place)), ""), False
    if name == "forward" and frame.role == "user":
        return "forward", False
    code = _NOT_CODE.sub("", frame.source).lower()
    by_function = (said for said, known in _FUNCTIONS.items() if re.fullmatch(known, name.lower()))
    by_source = (said for said, known in _SOURCES.items() if re.search(known, code))
    return next(by_function, "") or next(by_source, ""), True
