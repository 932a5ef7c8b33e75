"""What clients learn of this machine's processes."""

import os
import signal
import subprocess
import sys

from support import free_port, kill_tree, until

from tracelamp.liveness import is_alive
from tracelamp.remote import processes
from tracelamp.remote.http import vllm


def test_a_zombie_and_a_number_that_is_no_pid_are_not_alive():
    child = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
    assert processes.lineage(child.pid)[:2] == [child.pid, os.getpid()]
    assert not processes.has_handler(child.pid, signal.SIGUSR1)
    child.kill()
    until(lambda: not is_alive(child.pid))
    assert processes.lineage(child.pid) == []
    child.communicate()
    assert not any(map(is_alive, (child.pid, -1, 10**30)))


def test_a_local_vllms_folder_is_read_off_its_command_line(tmp_path):
    port = free_port()
    options = ["vllm", "--port", str(port), "--profiler-config", '{"torch_profiler_dir": "my traces"}']
    server = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)", *options], cwd=tmp_path)
    try:
        assert (
            until(lambda: vllm._folder_of_local_server(f"http://127.0.0.1:{port}"), 10)
            == tmp_path / "my traces"
        )
        assert vllm._folder_of_local_server(f"http://127.0.0.1:{free_port()}") is None
    finally:
        kill_tree(server)
