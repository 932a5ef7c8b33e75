"""Reading another thread's stack must not change what that thread does."""

import subprocess
import sys
import threading
import weakref

import pytest

from tracelamp.capture.runtime import snapshots


def test_a_copy_has_the_lines_and_keeps_no_local_alive():
    began, may_end, kept = threading.Event(), threading.Event(), []

    def work():
        held = threading.Event()
        kept.append(weakref.ref(held))
        began.set(), may_end.wait()

    thread = threading.Thread(target=work)
    thread.start()
    began.wait()
    frame = snapshots.copy_of(thread.ident)
    may_end.set()
    thread.join()
    while frame.f_code is not work.__code__:
        frame = frame.f_back
    assert (frame.f_lineno - work.__code__.co_firstlineno, kept[0]()) == (3, None)
    assert snapshots.copy_of(thread.ident) is None


@pytest.mark.parametrize("is_on", [True, False])
def test_a_garbage_collection_that_is_due_does_not_deadlock_it(is_on):
    source = f"""if True:
        import gc, threading
        from tracelamp.capture.runtime import snapshots
        {is_on} or gc.disable()
        for due in range(1, 160):
            may_end = threading.Event()
            for _ in range(20):  # Reading a new thread's frame allocates.
                threading.Thread(target=may_end.wait).start()
            gc.collect(0)
            gc.set_threshold(due // 2 + 1)
            garbage = [threading.local()]  # Freeing one takes the lock that _current_frames() holds.
            garbage.append(garbage)
            del garbage
            snapshots.copy_of(threading.get_ident()) if due % 2 else snapshots.frames_of([1])
            may_end.set()
        print(gc.isenabled())
    """
    assert subprocess.check_output([sys.executable, "-c", source], text=True, timeout=60) == f"{is_on}\n"
