"""VizTracer, which records every Python call as a Chrome event."""

import re

from tracelamp.model.trace import Kind
from tracelamp.readers.dialects.base import Dialect

FUNCTION = re.compile(r"(?P<name>\S+) \((?P<path>.*):(?P<line>\d{1,9})\)", re.DOTALL)

DIALECT = Dialect(kind=lambda event: Kind.PYTHON if event.category == "fee" else None)
