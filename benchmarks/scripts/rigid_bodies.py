"""The inertia tensors of many tumbling bodies, in the world's frame."""

import numpy as np

rng = np.random.default_rng(0)
n = 100_000
rotations, _ = np.linalg.qr(rng.standard_normal((n, 3, 3)))
body = rng.random((n, 3, 1)) * np.eye(3)
world = np.empty_like(body)
for _ in range(10):
    for i in range(n):
        world[i] = rotations[i] @ body[i] @ rotations[i].T
    body = (body + world) / 2
print(*body.mean(axis=0).diagonal())
