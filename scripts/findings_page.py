"""Prints docs/findings.md from the catalogue."""

from tracelamp.common.catalogue import SECTIONS

print("""# Findings

A finding says what was lost, repaired, guessed or could not be attributed. Every output shows them.
Codes are stable; the wording is not. `make docs` generates this page from the catalogue.

| Severity | Meaning | `tracelamp check` |
| --- | --- | --- |
| error | Data was lost | exits 1 |
| warning | Nothing was lost, but the numbers may mislead | exits 0 |
| info | A normal limit of this kind of trace | exits 0 |

## Launches and kernels

In each process, a kernel launch with no kernel is an error if there are no kernels at all, if a whole
step's are missing, or if a later launch on the same thread has one. Otherwise it is the window's ragged
edge, as is device work whose launch came before the window. Launches made during graph capture, and
traces of hardware counter ranges, lose nothing.""")
for title, entries in SECTIONS.items():
    print(f"\n## {title}\n\n| Code | Severity | Counts | Meaning | Remedy |\n| --- | --- | --- | --- | --- |")
    for code, entry in entries.items():
        print(f"| `{code}` | {entry.severity} | {entry.counts} | {entry.meaning} | {entry.remedy} |")
