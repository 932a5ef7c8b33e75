"""Real JAX on the CPU."""

import pytest
from support import Script, findings, folded, steps_of, times

import tracelamp

TRAINING = """
    import jax, jax.numpy as jnp

    def layer(x, w):
        with jax.named_scope("block"):
            y = x @ w  # dot
            return jnp.tanh(y), None  # tanh

    def loss(weights, big, x):
        x, _ = jax.lax.scan(jax.checkpoint(layer), x, weights)  # scan
        wide = big @ big  # hot
        squares = jnp.sin(x) ** 2  # sin
        return squares.sum() + wide.mean() * 1e-9  # sum

    @jax.jit
    def init():
        return jnp.full((4, 96, 96), 0.01, "float32"), jnp.full((600, 600), 0.01, "float32")

    @jax.jit
    def step(weights, big, batches):
        def accumulate(total, x):
            value, grads = jax.value_and_grad(loss, (0, 1))(weights, big, x)
            return total + grads[0], (value, grads[1][0, 0])  # add
        zeros = jnp.zeros_like(weights)  # zeros
        total, (values, _) = jax.lax.scan(accumulate, zeros, batches)  # accumulate
        return weights - 0.01 * total, values.mean() + _.sum()  # update

    weights, big = init()
    for number in range(10):
        weights, value = step(weights, big, jnp.ones((2, 96, 96)))
        with jax.debug_nans(False):
            pass
    print(float(value).hex())
"""


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    script = Script(tmp_path_factory.mktemp("jax"), TRAINING)
    return script, script.record()


def test_nearly_all_thunk_time_has_a_line_and_the_shares_are_apart(training):
    script, run = training
    report = run.report()
    assert report["metric"] == "device"
    assert report["coverage"]["line"] >= 0.98
    assert report["thunks"]["direct"] > report["thunks"]["inferred"] > 0
    assert report["thunks"]["direct"] + report["thunks"]["inferred"] >= 0.98
    assert findings(run) == {}
    assert script.done.stdout == script.bare().stdout


def test_the_expensive_line_is_first_with_its_source(training):
    script, run = training
    assert run.top("line")["line"][0] == script.line("hot")
    assert "wide = big @ big" in (script.out / "report.html").read_text()


def test_each_step_has_exactly_its_own_thunks_though_dispatch_runs_ahead(training):
    _, run = training
    assert steps_of(run) == [3, 4, 5, 6, 7]
    counts = {
        step: count
        for program, step, _, count in run.top("program,step").iter_rows()
        if program == "jit_step"
    }
    assert sorted(counts) == list("34567")
    assert len(set(counts.values())) == 1


@pytest.mark.parametrize(
    ("thunk", "link", "marks"),
    [
        ("name LIKE 'copy%' AND link = 'inferred'", "inferred", None),
        ("name LIKE '%broadcast%' AND link = 'inferred'", "inferred", None),
        ("op = 'dot_general' AND phase = 'forward'", "direct", {"dot", "hot"}),
        ("op = 'dot_general' AND phase = 'backward'", "direct", {"dot", "hot"}),
        ("op = 'tanh'", "direct", {"tanh"}),
        ("op = 'reduce_sum' AND link = 'direct'", "direct", {"sum", "update"}),
    ],
)
def test_every_kind_of_thunk_has_an_owner(training, thunk, link, marks):
    script, run = training
    rows = run.sql(f"SELECT DISTINCT line, link FROM spans WHERE kind = 'kernel' AND {thunk}").rows()
    assert {found for _, found in rows} == {link}
    assert all(line.startswith("job.py:") for line, _ in rows)
    assert marks is None or {line for line, _ in rows} <= set(map(script.line, marks))


def test_no_thunk_is_left_without_an_owner_and_loops_are_not_work(training):
    _, run = training
    assert (
        run.sql("SELECT DISTINCT name FROM spans WHERE kind = 'kernel' AND line NOT LIKE 'job.py:%'").rows()
        == []
    )
    assert run.sql("SELECT DISTINCT kind FROM spans WHERE name LIKE 'while%'").rows() == [("device_mark",)]


def test_scopes_are_modules_and_fusions_list_their_lines(training, tmp_path):
    script, run = training
    assert {("block", "forward"), ("block", "backward")} <= set(times(run, "module,phase"))
    assert any(
        f"layer ({script.line('dot')});block (module);[backward];dot_general;" in at
        for at in folded(run, tmp_path)
    )
    assert (
        run.sql(
            "SELECT max(n) FROM (SELECT count(DISTINCT line) n FROM fusions GROUP BY program, kernel)"
        ).item()
        > 1
    )
    assert run.report()["thunks"]["fusions"][0]["contents"][0]["line"].startswith("job.py:")


def test_compilation_shows_though_it_came_before_the_window(training):
    (made,) = (made for made in training[1].report()["compilations"] if made["function"] == "step")
    assert made["count"] == 1
    assert made["time_ns"] > 0


def test_a_function_that_recompiles_every_step_is_named(tmp_path):
    source = """
    import jax, numpy
    @jax.jit
    def grow(x):
        return x * 2
    for size in range(1, 8):
        grow(numpy.ones(size))
    """
    run = Script(tmp_path, source).record("--skip", "2", "--steps", "2")
    assert steps_of(run) == [2, 3]
    assert findings(run) == {"recompiled": 6}
    assert [(made["function"], made["count"]) for made in run.report()["compilations"]] == [("grow", 7)]


def test_eager_jax_with_no_steps_and_devices_chosen_after_import(tmp_path):
    source = """
    import jax, jax.numpy as jnp
    jax.config.update("jax_num_cpu_devices", 2)
    x = jnp.ones((500, 500))
    x = x @ x  # hot
    print(len(jax.devices()))
    """
    script = Script(tmp_path, source)
    run = script.record()
    assert script.done.stdout == "2\n"
    assert run.top("line,op").row(0)[:2] == (script.line("hot"), "dot_general")


def test_torch_and_jax_record_together(tmp_path):
    source = """
    import jax, jax.numpy as jnp, torch, tracelamp
    work = jax.jit(lambda x: x @ x)  # jax
    with tracelamp.profile("out", skip=1, steps=2) as recorder:
        for _ in range(4):
            with recorder.step():
                work(jnp.ones((200, 200)))  # call
                torch.ones(200, 200).erf()  # torch
    """
    script = Script(tmp_path, source)
    assert script.bare().stderr == ""
    run = tracelamp.load(script.out)
    assert {step for step, line in times(run, "step,line") if line == script.line("jax")} == {"1", "2"}
    host = times(run, "op,line", "host")
    assert {("aten::erf", script.line("torch")), ("PjitFunction(<lambda>)", script.line("call"))} <= set(host)
    assert "torch-time-left-out" in findings(run, "info")
    assert findings(run) == {}


OWN_PROFILE = """
    import jax, jax.numpy as jnp
    work = jax.jit(lambda x: jnp.tanh(x @ x))  # work
    x = work(jnp.ones((100, 100))).block_until_ready()
    with jax.profiler.trace("theirs"):
        for number in (7, 8, 9):
            with jax.profiler.StepTraceAnnotation("train", step_num=number):
                x = work(x)
        x.block_until_ready()
"""


def test_jaxs_own_trace_survives_us_and_reads_once_from_either_file(tmp_path):
    script = Script(tmp_path, OWN_PROFILE)
    script.record("--skip", "9")
    run = tracelamp.load(tmp_path / "theirs")
    assert (len(run.report()["ranks"]), steps_of(run)) == (1, [7, 8, 9])
    assert set(times(run, "step")) == {"7", "8", "9"}
    assert run.top("line")["line"][0].endswith(script.line("work"))
    fallback = tracelamp.load(tmp_path / "theirs/**/*.trace.json.gz")
    assert times(fallback, "kernel,step") == pytest.approx(times(run, "kernel,step"), abs=10)
    assert "xla-json-fallback" in findings(fallback, "info")


def test_an_update_outside_jit_is_launch_bound_and_has_not_recompiled(tmp_path):
    source = """
    import jax, jax.numpy as jnp
    weights = [jnp.ones(7) + 1] + [jnp.ones(size % 3 + 1) for size in range(100)]
    gradient = jax.jit(jax.grad(lambda weights: sum(at.sum() for at in weights)))
    for _ in range(12):
        weights = [at + change * 0.1 for at, change in zip(weights, gradient(weights))]  # update
    """
    script = Script(tmp_path, source)
    run = script.record()
    first = run.report()["advice"][0]
    assert (first["code"], first["line"]) == ("launch-bound", script.line("update"))
    assert "jax.jit" in first["remedy"]
    assert "recompiled" not in findings(run)


def test_a_span_inside_jit_is_a_scope_and_an_annotation_there_gets_a_hint(tmp_path):
    script = Script(
        tmp_path,
        """
        import jax, jax.numpy as jnp, tracelamp

        @jax.jit
        def step(x):
            with tracelamp.span("mixer"):
                x = x @ x
            with jax.profiler.TraceAnnotation("lost"):  # inside
                return jnp.sort(x)

        x = jnp.ones((200, 200))
        for _ in range(10):
            with jax.profiler.TraceAnnotation("outside"):
                step(x).block_until_ready()
        """,
    )
    run = script.record()
    assert times(run, "module,op")["mixer", "dot_general"] > 0
    (hint,) = (at for at in run.findings if at["code"] == "annotation-in-jit")
    assert hint["message"].endswith(f"({script.line('inside')})") and "named_scope" in hint["remedy"]
