"""Writes the result table, and packs the traces."""

import io
import tarfile
from collections import Counter

from harness.rows import FAILED, Row

_MOST_TRACE_BYTES = 15_000_000
_HEADINGS = ("check", *Row._fields)


class Results:
    """The table is written again after each check, so a run that is killed still leaves one."""

    def __init__(self, folder):
        self._table, self._traces = folder / "results.md", folder / "traces.tar"
        self.log = folder / "log.txt"
        self._rows = []
        folder.mkdir(parents=True, exist_ok=True)
        self.log.write_text("")
        for earlier in (self._table, self._traces):
            earlier.unlink(missing_ok=True)

    def add(self, check, rows, seconds):
        self._rows += [(check, *row) for row in rows]
        print(f"{check:28} {seconds:5.1f} s  {_tally(row.result for row in rows)}", flush=True)
        table = [_HEADINGS, ["---"] * len(_HEADINGS), *self._rows]
        lines = ("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |\n" for row in table)
        self._table.write_text("".join(lines))

    def count(self, result):
        return sum(row[-1] == result for row in self._rows)

    def pack_traces(self, runs):
        """An archive for each check, within one of bounded size. Those that failed get their room first."""
        failed, room = {row[0] for row in self._rows if row[-1] == FAILED}, _MOST_TRACE_BYTES
        with tarfile.open(self._traces, "w") as archive:
            for check in sorted({row[0] for row in self._rows}, key=lambda at: (at not in failed, at)):
                if not any((runs / check).glob("*")):
                    continue
                packed = _packed(runs / check)
                if len(packed) > room:
                    print(f"No room for the {len(packed) / 1e6:.1f} MB of traces of {check}.")
                    continue
                room -= len(packed)
                member = tarfile.TarInfo(f"{check}.tar.gz")
                member.size = len(packed)
                archive.addfile(member, io.BytesIO(packed))

    def summarise(self, seconds):
        for check, what, expected, measured, result in self._rows:
            if result == FAILED:
                print(f"{FAILED} {check}, {what}: expected {expected}; measured {measured}")
        print(f"{_tally(row[-1] for row in self._rows)} in {seconds:.0f} s. See {self._table}")


def _tally(results):
    return ", ".join(f"{count} {result}" for result, count in sorted(Counter(results).items()))


def _packed(folder):
    def without_pages(member):
        return None if member.name.endswith(".html") else member

    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz", compresslevel=6) as archive:
        archive.add(folder, folder.name, filter=without_pages)
    return content.getvalue()
