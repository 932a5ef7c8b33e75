"""`tracelamp view`: whom it answers, and what only it can do."""

import signal
import subprocess
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
from pages import viewing
from support import TRACELAMP, cli, op, write

import tracelamp
from tracelamp.common.text import duration


@pytest.fixture(scope="module")
def server(one_rank):
    with viewing(one_rank) as running:
        yield running


def get(server, path="/", headers=None, **question):
    question = {"token": server.token, **question}
    return httpx.get(
        f"http://127.0.0.1:{server.port}{path}", params=question, headers=headers, trust_env=False
    )


def test_the_command_listens_on_loopback_alone_and_prints_a_new_token(one_rank, server):
    with psutil.Popen([*TRACELAMP, "view", one_rank], stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            assert [at.laddr.ip for at in process.net_connections()] == ["127.0.0.1"]
            assert "<title>server.json" in httpx.get(url, trust_env=False).text and server.token not in url
            assert "--port" in cli("view", one_rank, "--port", urlsplit(url).port, status=2).stderr
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0


@pytest.mark.parametrize(
    "how",
    [
        {"token": ""},
        {"token": "é"},
        {"headers": {"Host": "example.test"}},
        {"headers": {"Host": "127.0.0.1.example.test:80"}},
        {"headers": {"Host": "example.test@localhost"}},
        {"headers": {"Origin": "http://example.test"}},
        {"headers": {"Origin": "null"}},
    ],
)
@pytest.mark.parametrize("path", ["/", "/selected"])
def test_no_token_a_foreign_host_or_origin_is_refused(server, path, how):
    reply = get(server, path, **how)
    assert reply.status_code == 403 and "gemm" not in reply.text and "server.json" not in reply.text


def test_a_tunnel_may_have_another_port(server):
    assert (
        get(server, headers={"Host": "localhost:1234", "Origin": "http://localhost:1234"}).status_code == 200
    )


@pytest.mark.parametrize("path", ["/server.json", "/%2e%2e/etc/passwd", "/page.css"])
def test_no_file_is_served(server, path):
    assert get(server, path).status_code == 404


@pytest.mark.parametrize(
    ("path", "question", "named"),
    [
        ("/box", {"window": 0, "id": 10**6}, "no such span"),
        ("/boxes", {"ranks": 0, "from": "soon"}, "from must be a number"),
        ("/selected", {"rank": "x"}, "rank must be a number"),
        ("/whatif", {"key": "op", "owner": 0, "speedup": "-1"}, "takes a factor"),
    ],
)
def test_a_bad_question_gets_its_cause(server, path, question, named):
    assert named in get(server, path, **question).json()["error"]


def test_zooming_in_finds_every_span_that_was_merged(tmp_path):
    with viewing(write(tmp_path, [op(f"aten::op{n}", 10 * n, 5) for n in range(40_000)])) as server:

        def boxes(since, until):
            (chunk,) = get(server, "/boxes", ranks=0, pixels=1000, **{"from": since, "to": until}).json()[
                "answer"
            ]
            counts = dict.fromkeys(range(len(chunk["id"])), 1) | {
                at: count for at, count, _ in chunk["merged"]
            }
            return chunk, sum(count for at, count in counts.items() if chunk["track"][at] == 1)

        whole, count = boxes(0, 10**9)
        assert count == 40_000 and len(whole["id"]) < 5000
        near, count = boxes(300_000_000, 300_029_000)
        assert count == 3 and not near["merged"] and "aten::op30001" in near["texts"]


def test_a_row_and_a_box_have_a_what_if(open_page, one_rank):
    page, run = open_page(one_rank, served=True), tracelamp.load(one_rank)
    page.click("#selection", "host")
    page.click("#tables .switch", "op")
    page.click("#tables", "What if aten::linalg_eigh were faster?")
    expected = run.whatif("op=aten::linalg_eigh", 2, metric="host")
    assert expected["gain_ns"] and page.text("#tables .predicted").startswith(
        duration(expected["predicted_ns"])
    )
    page.box("aten::linalg_eigh").click()
    page.click("#flame", "What if this box were faster?")
    page.page.keyboard.press("Control+a")
    page.page.keyboard.type("inf")
    page.press("Enter")
    expected = run.whatif("op=aten::linalg_eigh", "inf", metric="host")
    assert page.text("#flame .predicted").startswith(duration(expected["predicted_ns"]))
