"""`tracelamp run` puts this folder on PYTHONPATH, so every Python that the job starts runs this first.

It may be any Python, with or without tracelamp installed, so the syntax here is kept old.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _run_the_hidden_sitecustomize() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


def _start_recording() -> None:
    if sys.version_info < (3, 10):
        raise RuntimeError("it needs Python 3.10 or later")
    import importlib.util

    if "tracelamp" not in sys.modules:
        # By path, so that the job's environment needs no install and gets none of our dependencies.
        package = os.path.dirname(os.path.dirname(_HERE))
        spec = importlib.util.spec_from_file_location("tracelamp", os.path.join(package, "__init__.py"))
        assert spec is not None and spec.loader is not None
        sys.modules["tracelamp"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["tracelamp"])
    importlib.import_module("tracelamp.capture.autostart").start()


try:
    _run_the_hidden_sitecustomize()
finally:
    try:
        if os.environ.get("TRACELAMP_REQUEST"):
            _start_recording()
    except Exception as _error:
        if sys.stderr is not None:
            sys.stderr.write("tracelamp: not recording " + sys.executable + ": " + str(_error) + "\n")
        if "tracelamp.common.debug" in sys.modules:
            sys.modules["tracelamp.common.debug"].log_fault("recording could not start")
