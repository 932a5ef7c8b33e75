"""Whether a process on this machine still runs."""


def is_alive(pid: int) -> bool:
    import psutil  # Slow to import, and most reads of a run never ask.

    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.AccessDenied:
        return True
    except (psutil.NoSuchProcess, ValueError, OverflowError):  # The last two are for a number that is no pid.
        return False
