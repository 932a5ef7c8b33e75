"""On a device, backward runs on a thread of autograd's own. Here the device is one written in Python."""

from support import Script, times

import tracelamp

JOB = """
    import threading, torch, tracelamp

    class Layer(torch.nn.Module):
        def forward(self, x):
            x = x.sin()  # sin
            return x.cos()  # cos

    class Recomputed(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x

        @staticmethod
        def backward(context, gradient):
            print(threading.current_thread() is threading.main_thread())
            Layer()(torch.ones(4))  # As a checkpoint would.
            return gradient

    from torch.utils.backend_registration import _setup_privateuseone_for_python_backend
    _setup_privateuseone_for_python_backend(rename="stand_in")

    def on_device(size, dtype=torch.float32):
        return torch._C._acc.create_empty_tensor(size, dtype or torch.float32)

    @torch.library.impl("aten::empty_strided", "privateuseone")
    def empty_strided(size, stride, dtype=None, **rest):
        return on_device(size, dtype)

    @torch.library.impl("aten::view", "privateuseone")
    def view(x, size):
        return on_device(size)

    weight = on_device((4,)).requires_grad_()
    for window in ("first", "second"):
        with tracelamp.profile(window):
            for _ in range(2):
                torch.autograd.grad(Recomputed.apply(weight), weight, on_device((4,)))
"""


def test_a_module_that_runs_there_has_its_exact_lines(tmp_path):
    script = Script(tmp_path, JOB)
    done = script.bare()
    assert (done.returncode, done.stdout.split()) == (0, ["False"] * 4), done.stderr
    for window in ("first", "second"):
        run = tracelamp.load(tmp_path / window)
        for op in ("sin", "cos"):
            assert (f"aten::{op}", script.line(op), "backward") in times(run, "op,line,phase")
