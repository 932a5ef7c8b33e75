"""Finds what to read under the paths and URLs that the user gave."""

import os
import re
from collections.abc import Sequence

from tracelamp.loading import sources, urls
from tracelamp.loading.sources import Discovered

_URL = re.compile(r"[a-z][a-z0-9+]+://")


def is_url(path: str | os.PathLike[str]) -> bool:
    return bool(_URL.match(os.fspath(path)))


def discover(paths: Sequence[str | os.PathLike[str]]) -> Discovered:
    found = sources.search([path for path in paths if not is_url(path)])
    for url in filter(is_url, paths):
        for name, added in vars(urls.discover(os.fspath(url))).items():
            getattr(found, name).extend(added)
    return found
