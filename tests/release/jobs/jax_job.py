"""Stands for the reader's train.py in the manual's page on XLA."""

import os
import time

import jax
import jax.numpy as jnp


@jax.jit
def step(weights):
    return jnp.tanh(weights @ weights)


weights = jnp.ones((256, 256))
for _ in range(20):
    weights = step(weights).block_until_ready()
print("The job is running", flush=True)
while "ENDLESS" in os.environ:
    weights = step(weights).block_until_ready()
    time.sleep(0.05)
