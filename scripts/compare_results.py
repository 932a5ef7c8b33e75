"""Shows whether a change to the code changes any answer.

    python scripts/compare_results.py store FOLDER INPUT...     before the change
    python scripts/compare_results.py compare FOLDER            after it; exits 1 on a difference

Every file under each INPUT is read alone, and every folder whole. Keep FOLDER outside the repository.
"""

import argparse
import contextlib
import difflib
import io
import json
import os
import sys
import tempfile
from pathlib import Path

from tracelamp.cli.main import main as tracelamp

QUESTIONS = (
    "report",
    "report --step 1-4",
    "check",
    "top --limit 0 --metric device --by op,kernel,line,function,module,phase,program,link,rank",
    "top --limit 0 --metric host --by op,line,function,module,phase,rank",
    "top --limit 0 --metric memory --by op,line",
    "top --limit 0 --by step,stage,op,shape",
)
LINES_SHOWN = 30


def answer(path, question):
    verb, *options = question.split()
    sys.argv, out, errors = ["tracelamp", verb, path, *options, "--json"], io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
        try:
            tracelamp()
        except SystemExit as ended:
            status = ended.code
    return {"status": status, "json": json.loads(out.getvalue() or "null"), "stderr": errors.getvalue()}


def paths_under(root):
    """Files inside one of our own process folders mean nothing alone."""
    inside_a_run = {manifest.parent for manifest in root.rglob("manifest.json")}
    return [str(path) for path in sorted(root.rglob("*")) if inside_a_run.isdisjoint(path.parents)]


def store(folder, inputs):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [path for root in inputs for path in paths_under(root.absolute())]
    for number, path in enumerate(paths):
        answers = {question: answer(path, question) for question in QUESTIONS}
        (folder / f"{number:04}.json").write_text(json.dumps({"path": path, "answers": answers}))
    print(f"Stored {len(QUESTIONS)} answers for each of {len(paths)} paths.")


def without(answer, codes):
    document = answer["json"]
    if document is not None:
        document["findings"] = [found for found in document["findings"] if found["code"] not in codes]
    return answer


def compare(folder, ignored):
    files, changed = sorted(folder.glob("*.json")), 0
    if not files:
        sys.exit(f"{folder} holds no stored answers. Run the command store first.")
    for file in files:
        stored = json.loads(file.read_text())
        for question, before in stored["answers"].items():
            if (after := without(answer(stored["path"], question), ignored)) != without(before, ignored):
                changed += 1
                print(f"== {stored['path']}: {question}")
                sides = (json.dumps(side, indent=1).splitlines() for side in (before, after))
                lines = [line for line in difflib.unified_diff(*sides, n=0) if line[:2] in ("- ", "+ ")]
                print(*lines[:LINES_SHOWN], sep="\n")
    print(f"{changed} answers changed, of {len(QUESTIONS)} for each of {len(files)} paths.")
    return changed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["store", "compare"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("inputs", type=Path, nargs="*")
    parser.add_argument(
        "--ignore", metavar="CODE", action="append", default=[], help="a finding that is meant to change"
    )
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRACELAMP_CACHE"] = cache
        if given.action == "store":
            store(given.folder, given.inputs)
        elif compare(given.folder, given.ignore):
            sys.exit(1)


if __name__ == "__main__":
    main()
