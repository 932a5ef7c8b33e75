"""A JAX program that never waits for a step. It prints its platform, and its step time once recording is over."""

import json
import sys
import time

if "--import-torch" in sys.argv:  # As a job does for its DataLoader.
    import torch  # noqa: F401

import jax
import jax.numpy as jnp

ON_GPU = jax.default_backend() == "gpu"
ROWS, WIDTH, DTYPE = (16384, 8192, jnp.bfloat16) if ON_GPU else (256, 1024, jnp.float32)


def loss(weights, x):
    x = jnp.tanh(x @ weights["narrow"])
    x = x @ weights["wide"]  # heavy
    return jnp.square(x).mean()


@jax.jit
def train(weights, x):
    return jax.tree.map(
        lambda weight, gradient: weight - 1e-3 * gradient, weights, jax.grad(loss)(weights, x)
    )


def steps(weights, x, count):
    for _ in range(count):
        weights = train(weights, x)
    return jax.block_until_ready(weights)


batch = jnp.full((ROWS, 16), 1 / 64, DTYPE)
start = {"narrow": jnp.full((16, WIDTH), 1 / 64, DTYPE), "wide": jnp.full((WIDTH, WIDTH), 1 / WIDTH, DTYPE)}
trained = steps(start, batch, 12)
began = time.perf_counter_ns()
steps(trained, batch, 10)
print(json.dumps({"platform": jax.default_backend(), "step_ns": (time.perf_counter_ns() - began) / 10}))
