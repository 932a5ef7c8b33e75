"""Who owns each stack, and the bracketed names for time that has no owner."""

from dataclasses import dataclass

from tracelamp.model.arrays import Array

OWNER_KEYS = (
    "op",
    "kernel",
    "line",
    "function",
    "module",
    "phase",
    "program",
    "link",
    "category",
    "range",
    "call",
)
KEYS = (*OWNER_KEYS, "step", "stage", "rank", "shape", "thread", "stream", "dtype")

PYTHON = "[python]"
COMPILING = "[compiling]"
OUR_OWN = "[profiler]"
NO_LAUNCH = "[no launch]"
NO_OP = "[no op]"
NO_KERNEL = "[no kernel]"
NO_LINE = "[no line]"
NO_FUNCTION = "[no function]"
NO_MODULE = "[no module]"
NO_PROGRAM = "[no program]"
COMPILER_INSERTED = "[compiler-inserted]"
NO_METADATA = "[no metadata]"
NO_STEP = "[no step]"
NO_STAGE = "[no stage]"
NO_SHAPE = "[no shape]"
NO_DTYPE = "[no dtype]"
NO_RANGE = "[no range]"
NO_CALL = "[no call]"
NO_THREAD = "[no thread]"
NO_STREAM = "[no stream]"
UNOWNED = frozenset(
    {
        PYTHON,
        OUR_OWN,
        NO_LAUNCH,
        NO_OP,
        NO_KERNEL,
        NO_LINE,
        NO_FUNCTION,
        NO_MODULE,
        NO_STEP,
        NO_STAGE,
        NO_SHAPE,
        NO_DTYPE,
        NO_RANGE,
        NO_CALL,
        NO_THREAD,
        NO_STREAM,
        NO_PROGRAM,
        COMPILER_INSERTED,
        NO_METADATA,
    }
)


@dataclass
class Owners:
    names: list[str]
    columns: dict[str, Array]  # For each of OWNER_KEYS, a column beside the stacks that indexes `names`.

    def __getitem__(self, key: str) -> Array:
        return self.columns[key]

    def are(self, key: str, name: str) -> Array:
        """Beside the stacks: whether that is the owner."""
        found: Array = self.columns[key] == (
            self.names.index(name) if name in self.names else len(self.names)
        )
        return found
