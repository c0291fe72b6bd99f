"""How a circuit's weights climb their gradient.

Vectors follow Adam (Kingma and Ba, "Adam: A Method for Stochastic Optimization"). Matrices follow Muon (Jordan and
others, "Muon: An optimizer for hidden layers in neural networks"), which steps as far in the gradient's weak
directions as in its strong ones.
"""

import numpy as np

from .circuit import Weights
from .vectors import Vectors

_MOMENTUM = 0.9
_SQUARES_RATE = 0.01
_TINY = 1e-9


class Optimiser:
    """Changes the weights in place."""

    def __init__(self, weights: Weights, weight_decay: float) -> None:
        self._weights = weights
        self._weight_decay = weight_decay
        self._momentum = Weights(np.zeros_like(weights.vectors), np.zeros_like(weights.matrices))
        self._squares = np.zeros_like(weights.vectors)
        self._steps = 0

    def climb(self, gradient: Weights, step_size: float) -> None:
        self._steps += 1
        for momentum, slope in zip(self._momentum, gradient, strict=True):
            momentum += (1 - _MOMENTUM) * (slope - momentum)
        self._squares += max(_SQUARES_RATE, 1 / self._steps) * (gradient.vectors**2 - self._squares)
        adam = self._momentum.vectors / (np.sqrt(self._squares) + _TINY)
        muon = _levelled(self._momentum.matrices)
        vectors, matrices = self._weights
        vectors += step_size * (adam - self._weight_decay * vectors)
        matrices += step_size * (muon - self._weight_decay * matrices)


def _levelled(matrices: Vectors) -> Vectors:
    """Each matrix with its singular values brought near 1, by Muon's Newton-Schulz iteration."""
    norms: Vectors = np.linalg.norm(matrices, axis=(1, 2), keepdims=True) + _TINY
    matrices = matrices / norms
    for _ in range(5):
        square = matrices @ np.ascontiguousarray(matrices.mT)
        matrices[:] = 3.4445 * matrices + (2.0315 * (square @ square) - 4.775 * square) @ matrices
    return matrices
