"""What a dialect can say. Every part is optional, and a function answers None for what is not its own."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Generic, NamedTuple, TypeVar

from tracelamp.common.stages import Label
from tracelamp.model.attributes import Facts
from tracelamp.model.categories import Category
from tracelamp.model.costs import Cost
from tracelamp.model.devices import Peak
from tracelamp.model.meanings import Meaning
from tracelamp.model.stacks import Frame
from tracelamp.model.trace import Kind

_Result = TypeVar("_Result")


class ChromeEvent(NamedTuple):
    """What tells the kind of a span in a Chrome-style trace."""

    category: str  # In lower case.
    name: str
    pid: str
    process_name: str


class Bookkeeping(Enum):
    """In place of a kind, for a span that is the profiler's own and not the job's."""

    SPAN = auto()
    OWN_COST = auto()  # The collector worked, and may have held the job up.


@dataclass(frozen=True, eq=False)
class Arguments(Generic[_Result]):
    """How to read some of the `args` of a Chrome-style event."""

    applies: Callable[[str, str], bool]  # To an event of this category, in lower case, and this name.
    keys: tuple[str, ...]
    read: Callable[[str, dict[str, Any]], _Result]  # From its name, and those of the keys that it has.


class DataSheet(NamedTuple):
    """Of one device as a framework sees it, which may be half of a card."""

    model: str
    pattern: str  # A regular expression for the name that a driver gives it.
    architecture: str
    processors: int
    memory_gib: int
    peak: Peak


def no_answer(*_: object) -> None:
    return None


@dataclass(frozen=True)
class Dialect:
    # A regular expression for each meaning, searched for in a span's name.
    meanings: Mapping[Meaning, str] = field(default_factory=dict)
    # Likewise for each category. The first that matches wins.
    op_categories: Mapping[Category, str] = field(default_factory=dict)
    kernel_categories: Mapping[Category, str] = field(default_factory=dict)
    kind: Callable[[ChromeEvent], Kind | Bookkeeping | None] = no_answer
    # For an operator or annotation that starts a phase, wraps another or is a kernel.
    frame: Callable[[str], Frame | None] = no_answer
    attributes: tuple[Arguments[Facts], ...] = ()
    costs: tuple[Arguments[Cost | None], ...] = ()
    # From the name of a step's marker: the step's number, or for a server its stage and sizes.
    step_number: Callable[[str], int | None] = no_answer
    step_label: Callable[[str], Label | None] = no_answer
    steps_omit_sampling: bool = False  # Those markers end before it.
    # From the name of the annotation around a graph's capture.
    captured_batch_size: Callable[[str], int | None] = no_answer
    data_sheets: tuple[DataSheet, ...] = ()
    # From a file's name and those of its folder: whether it only repeats what the others hold.
    repeats: Callable[[str, Collection[str]], bool | None] = no_answer
    # From a file's name: whether it is of a server's front end, which runs no model.
    is_front_end: Callable[[str], bool | None] = no_answer


def renamed(**keys: str) -> Callable[[str, dict[str, Any]], Facts]:
    """An `Arguments.read` that gives each argument, as it is, under our name for it."""

    def read(name: str, arguments: dict[str, Any]) -> Facts:
        facts: dict[str, float | str] = {}
        for ours, theirs in keys.items():
            value = arguments.get(theirs)
            if isinstance(value, str | list):
                facts[ours] = str(value)
            elif isinstance(value, int | float) and abs(value) < 2**62:
                facts[ours] = value
        return facts

    return read
