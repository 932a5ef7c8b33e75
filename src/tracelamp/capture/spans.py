"""`tracelamp.span`, ready for a job that uses it in compiled code and records nothing."""

import sys
from contextlib import suppress

from tracelamp.capture.frameworks.torch.dynamo import exempt_our_callbacks
from tracelamp.capture.runtime.spans import span

__all__ = ["span"]

if "torch" in sys.modules:
    with suppress(AttributeError):  # A recording tries again, and makes a finding of that.
        exempt_our_callbacks()
