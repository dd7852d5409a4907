"""A bootstrap interval for a median residual. Its time goes on sorting, and not on products."""

import numpy as np

rng = np.random.default_rng(0)
x = rng.standard_normal((200_000, 5))
y = x @ np.arange(5.0) + rng.standard_t(3, len(x))
weights = np.linalg.lstsq(x, y)[0]
residuals = y - x @ weights
medians = [np.median(rng.choice(residuals, len(residuals))) for _ in range(500)]
print(*np.percentile(medians, [2.5, 97.5]))
