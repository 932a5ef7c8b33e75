"""Expected failures. The command line prints them without a traceback."""


class TracelampError(Exception):
    """A failure whose message names the cause and the next step."""

    exit_status = 2


class UsageError(TracelampError, ValueError):
    """A wrong argument or option."""


class InputError(TracelampError):
    """A path that cannot be read as a trace."""


class NotATraceError(InputError):
    """A file of some other kind. In a folder it is skipped, and no data counts as lost."""


class OutputError(TracelampError):
    """A result that cannot be written."""


class NothingToShowError(TracelampError):
    """The input was read, and holds nothing for this question."""

    exit_status = 1
