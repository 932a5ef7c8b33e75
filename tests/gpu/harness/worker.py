"""Runs the checks that arrive on stdin, and sends their rows to the file descriptor in its argument."""

import faulthandler
import json
import os
import sys
import traceback
from importlib import import_module
from pathlib import Path

from harness.dependencies import LEFT_OUT
from harness.plan import Check
from harness.rows import FAILED, Row


def main():
    faulthandler.enable()
    # Importing them then fails, even where they are installed, as it would with only the wheels.
    sys.modules.update(dict.fromkeys(LEFT_OUT))
    with os.fdopen(int(sys.argv[1]), "w", buffering=1) as replies:
        for request in sys.stdin:
            fields, folder = json.loads(request)
            check = Check(*fields)
            print(f"\n===== {check.name}")
            faulthandler.dump_traceback_later(max(check.seconds - 1, 1))  # The log then shows where it hung.
            try:
                for row in getattr(import_module(f"checks.{check.module}"), check.function)(Path(folder)):
                    print(json.dumps(row), file=replies)
            except Exception as error:
                traceback.print_exc()
                said = " ".join(f"{type(error).__name__}: {error}".split())[:300]
                print(json.dumps(Row("runs", "no error", said, FAILED)), file=replies)
                # After a CUDA error, every later call in the process fails too.
                print(json.dumps("spoilt"), file=replies)
                return
            faulthandler.cancel_dump_traceback_later()
            print(json.dumps("done"), file=replies)


if __name__ == "__main__":
    main()
