"""Loads a pickle of plain data. One that names a class or a function is refused, so nothing in it can run."""

import io
import pickle
from collections.abc import Callable
from typing import Any, NoReturn

from tracelamp.common.errors import InputError

_PLAIN = """PROTO FRAME STOP MARK NONE NEWTRUE NEWFALSE BININT BININT1 BININT2 LONG1 BINFLOAT BINUNICODE SHORT_BINUNICODE
    BINBYTES SHORT_BINBYTES EMPTY_LIST APPEND APPENDS EMPTY_DICT SETITEM SETITEMS MEMOIZE BINPUT LONG_BINPUT BINGET
    LONG_BINGET"""
_NAMING = "GLOBAL STACK_GLOBAL INST OBJ EXT1 EXT2 EXT4 REDUCE BUILD NEWOBJ NEWOBJ_EX PERSID BINPERSID"


def _list_of(count: int) -> Callable[[Any], None]:
    def load(unpickler: Any) -> None:
        unpickler.append([unpickler.stack.pop() for _ in range(count)][::-1])

    return load


def _refuse(unpickler: Any) -> NoReturn:
    raise InputError(
        "it is a pickle that names a class or a function, so it is not loaded, and nothing in it has run. "
        "Give a file from torch.cuda.memory._dump_snapshot(), which is plain data."
    )


# Python's own unpickler, and not the one in C, which a few bytes can make allocate any amount of memory.
class _Unpickler(pickle._Unpickler):
    _known = pickle._Unpickler.dispatch
    dispatch = {  # noqa: RUF012
        **{
            code: load
            for code, load in _known.items()
            if code in {getattr(pickle, at)[0] for at in _PLAIN.split()}
        },
        **{getattr(pickle, name)[0]: _refuse for name in _NAMING.split()},
        # Tuples become lists: hashing a deeply nested one, as a key, would overflow the C stack.
        **{
            at[0]: _list_of(size)
            for size, at in enumerate((pickle.EMPTY_TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3))
        },
        pickle.TUPLE[0]: _known[pickle.LIST[0]],
    }


def load_plain(data: bytes) -> Any:
    try:
        return _Unpickler(io.BytesIO(data)).load()
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Damage can raise nearly anything.
        raise InputError(
            f"it is a pickle that is cut off or damaged ({type(error).__name__}). Dump it again."
        ) from error
