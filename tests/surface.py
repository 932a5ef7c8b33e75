"""Lists what is public, a fact a line. `python tests/surface.py` prints it."""

import dataclasses
import inspect
import re
import sys
import tempfile
from pathlib import Path

import httpx
import typer
from support import ROOT, Script, cli_json, free_port, until

import tracelamp
from tracelamp.analysis.advice.rules import RULES
from tracelamp.analysis.tables import TABLES
from tracelamp.analysis.top import KEYS
from tracelamp.cli.checkup import Check
from tracelamp.cli.main import app
from tracelamp.common.catalogue import CATALOGUE
from tracelamp.common.runfolder import ACTIVITIES, REQUEST_VARIABLE
from tracelamp.model.work import METRICS
from tracelamp.render.exports import FORMATS
from tracelamp.web import fields
from tracelamp.web.app import make_app

TORCH, JAX = (ROOT / "tests/release/format-1" / name for name in ("torch", "jax"))
FAILED = ROOT / "tests/release/format-2/failed"
JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string"}
SERVER = """
    import pathlib, time
    while not pathlib.Path("finish").exists():
        time.sleep(0.02)
"""


def commands():
    root = typer.main.get_command(app)
    for name, command in {"tracelamp": root, **root.commands}.items():
        for parameter in command.params:
            if parameter.param_type_name == "argument":
                yield f"argument {name} {parameter.metavar}"
            else:
                yield from (
                    f"option {name} {flag}{'' if parameter.is_flag else ' VALUE'}" for flag in parameter.opts
                )


def names():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    yield from (
        f"variable {name}" for name in set(re.findall(r"TRACELAMP_[A-Z_]+", source)) - {REQUEST_VARIABLE}
    )
    yield from (f"format {name} {known.suffix}" for name, known in FORMATS.items())
    yield from (
        f"route {method} {route.path}"
        for route in make_app(None, None).routes
        for method in route.methods - {"HEAD"}
    )
    listed = {
        "key": KEYS,
        "metric": METRICS,
        "activity": ACTIVITIES,
        "finding": CATALOGUE,
        "advice": RULES,
        "field": fields.FIELDS,
    }
    yield from (f"{kind} {name}" for kind, known in listed.items() for name in known)


def python():
    import tracelamp.lightning
    import tracelamp.serving

    for module in (tracelamp, tracelamp.lightning, tracelamp.serving):
        for name in module.__all__:
            yield from _described(f"{module.__name__}.{name}", getattr(module, name))
    yield from _members("recorder", tracelamp.profile("unused"))
    yield from _members("run", tracelamp.load(JAX))


def _members(label, instance):
    for name in (name for name in dir(instance) if not name.startswith("_")):
        yield from _described(f"{label}.{name}", getattr(instance, name))


def _described(name, value):
    yield f"python {name}"
    if callable(value) and value not in (
        tracelamp.Run,
        tracelamp.TracelampError,
    ):  # Only tracelamp makes those.
        for at, parameter in enumerate(inspect.signature(value).parameters.values()):
            place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"argument {at}"
            yield f"python {name} {place} {parameter.replace(annotation=parameter.empty)}"


def tables():
    run = tracelamp.load(TORCH)
    for table in TABLES:
        yield from (
            f"sql {table}.{name} {kind}" for name, kind, *_ in run.sql(f"DESCRIBE {table}").iter_rows()
        )


def documents():
    with tempfile.TemporaryDirectory() as folder:
        for command, *arguments in (
            ["report", TORCH, "--peak-tflops", 1, "--peak-gbps", 1],
            ["report", JAX],
            ["report", ROOT / "tests/release/format-2/compiled"],
            ["report", FAILED],
            ["diff", FAILED, FAILED],
            ["top", TORCH, "--by", ",".join(KEYS)],
            ["top", TORCH, "--metric", "memory"],
            ["whatif", TORCH, "--where", "phase=data", "--speedup", "inf"],
            ["check", TORCH],
            ["diff", TORCH, TORCH, "--fail-over", "5%"],
            ["diff", TORCH, TORCH, "--metric", "memory"],
            ["sql", TORCH, "-q", "SELECT 1 AS name"],
            ["export", TORCH, "-o", Path(folder, "out.svg")],
        ):
            yield from _keys(f"json {command} ", cli_json(command, *arguments))
        yield from (f"json doctor .checks[].{field.name}" for field in dataclasses.fields(Check))
        yield from _live(Script(folder, SERVER))


def _live(script):
    port = free_port()
    with (
        script.running("--http", port),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
    ):
        until(lambda: list(script.out.glob("*/manifest.json")), 30)
        yield from _keys("json ctl ", cli_json("ctl", script.out, "stacks"))
        yield from _keys("json /server_info ", client.get("/server_info").json())
        yield from _keys(
            "json /start_profile ", client.post("/start_profile", json={"num_steps": "x"}).json()
        )
        client.post("/start_profile").raise_for_status()
        yield from _keys("json /profile_status ", client.get("/profile_status").json())


def _keys(path, value):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from _keys(f"{path}.{key}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _keys(f"{path}[]", inner)
    elif value is not None:
        yield f"{path} {JSON_TYPES[type(value)]}"


def surface():
    found = {line for part in (commands, names, python, tables, documents) for line in part()}
    return found - {line.rpartition(" ")[0] for line in found if line.startswith("json")}


if __name__ == "__main__":
    sys.stdout.writelines(f"{line}\n" for line in sorted(surface()))
