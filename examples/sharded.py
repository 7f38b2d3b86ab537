"""Trains a small classifier on a mesh of four devices, and then predicts with it.

It knows nothing of hlo2graph: `hlo2graph capture --values` runs it as it is.
"""

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_num_cpu_devices", 4)
mesh = jax.sharding.Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("data", "model"))
rng = np.random.default_rng(0)


def spread(array, *axes):
    return jax.device_put(array, jax.NamedSharding(mesh, jax.P(*axes)))


def batch():
    rows = rng.standard_normal((8, 16), np.float32)
    return spread(rows, "data"), spread(rows[:, :4].argmax(1), "data")


@jax.jit
def predict(params, x):
    hidden = jax.nn.gelu(x @ params["up"] + params["bias"])
    return jax.nn.log_softmax(hidden @ params["down"])


@jax.jit
def train(params, x, labels):
    def loss(params):
        return -jnp.mean(predict(params, x) * jax.nn.one_hot(labels, 4))

    return jax.tree.map(lambda w, slope: w - slope, params, jax.grad(loss)(params))


params = {
    "up": spread(rng.standard_normal((16, 32), np.float32) / 4, None, "model"),
    "bias": spread(np.zeros(32, np.float32), "model"),
    "down": spread(rng.standard_normal((32, 4), np.float32) / 6, "model"),
}
for _ in range(100):
    params = train(params, *batch())

tests = [batch() for _ in range(10)]
right = [np.asarray(predict(params, x)).argmax(1) == np.asarray(labels) for x, labels in tests]
print(f"accuracy: {np.mean(right):.0%}")
