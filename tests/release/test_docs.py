"""The manual's code runs, its links lead somewhere, and it has all that is public."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from support import ROOT, cli, free_port, kill_tree, until

HERE = Path(__file__).parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)
PINNED = [line.split() for line in (HERE / "surface.txt").read_text().splitlines()]
BLOCK = re.compile(r"(<!-- not run: .+ -->\n)?```(\w*)\n((?:.*\n)*?)```")
# What each kind of background command prints once it can be used.
READY = re.compile(r"The job is running|Scheduler at|Registered to|open that address")
# The reader's own program, and the names that snippets take from it.
JOBS = {"xla": "jax_job.py", "lightning": "lightning_job.py"}


def blocks(page):
    found = BLOCK.findall(page.read_text())
    return [(language, code) for exempt, language, code in found if not exempt and language != "text"]


class Sandbox(ExitStack):
    """A folder with a train.py, in which one page's blocks run in order."""

    def __init__(self, folder, job):
        super().__init__()
        self.folder = folder
        self.variables = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        self.variables["PET_MASTER_PORT"] = str(free_port())  # For torchrun, as pages run side by side.
        (folder / "package").mkdir()
        shutil.copytree(ROOT / "examples", folder / "examples")
        for name in ("train.py", "package/train.py"):
            shutil.copy(HERE / "jobs" / job, folder / name)

    def run(self, *command):
        done = subprocess.run(
            command, cwd=self.folder, env=self.variables, capture_output=True, text=True, timeout=180
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout

    def start(self, command):
        log = self.folder / f"{len(list(self.folder.glob('*.log')))}.log"
        with log.open("w") as out:
            variables = {**self.variables, "ENDLESS": "1"}
            process = subprocess.Popen(command, cwd=self.folder, env=variables, stdout=out, stderr=out)
        self.callback(kill_tree, process)
        until(lambda: READY.search(log.read_text()) or process.poll() is not None)
        assert process.poll() is None, log.read_text()

    def sh(self, code):
        for words in filter(None, (shlex.split(line, comments=True) for line in code.splitlines())):
            if words[:2] == ["pip", "install"]:  # That needs the network, and test_install.py does it.
                continue
            if words[0] == "make":
                self.run("make", "--dry-run", "--directory", ROOT, *words[1:])
            elif words[-1] == "&":
                self.start(words[:-1])
            else:
                self.run("sh", "-c", shlex.join(words))

    def python(self, code):
        before = set(self.folder.glob("runs/*"))
        (self.folder / "snippet.py").write_text(f"import tracelamp\nfrom train import *\n{code}")
        self.run("python", "snippet.py")
        for recorded in set(self.folder.glob("runs/*")) - before:
            cli("check", recorded)

    def sql(self, code):
        rows = cli("sql", HERE / "format-1/torch", "--csv", "-q", code).stdout.splitlines()
        assert len(rows) > 1


@pytest.mark.docs
@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.stem)
def test_its_code_runs(page, tmp_path):
    with Sandbox(tmp_path, JOBS.get(page.stem, "torch_job.py")) as sandbox:
        for language, code in blocks(page):
            getattr(sandbox, language)(code)


@pytest.mark.docs
@pytest.mark.parametrize(
    ("page", "trace"),
    [
        ("README.md", "kineto-nvidia/tb-resnet50-2021-06-workers0"),
        ("docs/gpu-idle.md", "kineto-nvidia/tb-resnet50-2021-06-workers0"),
        ("docs/gpu-busy.md", "models/tracelens-h100-qwen"),
        ("docs/late-rank.md", "kineto-nvidia/param-dlrm-8rank"),
        ("docs/slow-server.md", "serving/vllm-nvidia-native"),
    ],
)
def test_output_shown_for_a_public_trace_is_what_it_prints(traces, page, trace):
    text, env = (ROOT / page).read_text(), {"COLUMNS": "100"}
    printed = cli("report", traces / trace, env=env).stdout
    if "--speedup inf" in text:
        question = ("--where", "phase=data", "--metric", "host", "--speedup", "inf")
        printed += cli("whatif", traces / trace, *question, env=env).stdout
    shown = "".join(code for _, language, code in BLOCK.findall(text) if language == "text").splitlines()
    assert shown and set(shown) - set(printed.splitlines()) == set()


@pytest.mark.docs
def test_the_tutorials_job_has_the_fault_that_it_says(tmp_path):
    printed = cli("run", "-o", tmp_path / "out", "examples/slow_loader.py", cwd=ROOT).stderr
    assert "Verdict   input-bound, at examples/slow_loader.py:25." in printed
    source = (ROOT / "examples/slow_loader.py").read_text().splitlines()
    for number, text in re.findall(
        r"slow_loader.py:(\d+)  ([^…\n]+)", (ROOT / "docs/tutorial.md").read_text()
    ):
        assert source[int(number) - 1].strip().startswith(text)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_its_links_and_paths_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
    for path in re.findall(r"`(\w+/[\w/]+\.(?:py|txt))`", page.read_text()):
        assert (ROOT / path).exists() or (ROOT / "src/tracelamp" / path).exists()


def test_the_readme_lists_every_page():
    assert {ROOT / path for path in re.findall(r"\((docs/[\w-]+\.md)\)", PAGES[0].read_text())} == set(
        PAGES[1:]
    )


def test_all_that_is_public_is_in_the_manual():
    def name(kind, *words):
        if kind in ("option", "json"):
            return words[1].rpartition(".")[2].replace("[]", "")
        if kind == "python":
            return re.split("=", words[-1] if len(words) > 1 else words[0].rpartition(".")[2])[0].strip("*")
        return words[-1] if kind in ("route", "format") else words[0].rpartition(".")[2]

    quoted = " ".join(re.findall(r"`+([^`]+)`+", MANUAL))
    documented = set(re.findall(r"[-/]*\w[\w-]*", quoted)) | set(re.findall(r"(?<= )\.[\w.]+", quoted))
    assert sorted({name(*line) for line in PINNED} - documented) == []


def test_the_manuals_commands_have_only_options_that_exist():
    options = {(command, option) for kind, command, option, *_ in filter(lambda at: at[2:], PINNED)}
    for command, rest in re.findall(r"tracelamp (\w+) (-[^`#\n]*|[^`#\n ]* [^`#\n]*)", MANUAL):
        ours = re.split(r" -- |\.py |-m ", rest)[0]
        assert {(command, option) for option in re.findall(r"(?<![\w-])--?[a-z][\w-]*", ours)} <= options
