"""How much each node adds to the integral over each interval between nodes.

Weights are [2, interval, node]: with straight lines between the nodes, and with a natural cubic
spline. Lines cut the corners of a peak and the spline rings beside it; their mean needs fewer nodes
than either.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.interpolate import CubicHermiteSpline, CubicSpline
from scipy.special import expit, logit, roots_sh_legendre

from layerscope.data.records import Array

_POWERS = np.arange(4)[:, None]
# These are the Gauss-Legendre points within an interval from 0 to 1, and their weights.
_WITHIN, _SHARES = roots_sh_legendre(24)
# Float32 cannot tell a probability beyond these from 0 or 1.
_LEAST_PROBABILITY, _MOST_PROBABILITY = 1e-30, 1 - 1e-7
# A steep slope at one node must not make up a high peak of the log-odds between two.
_MOST_OVERSHOOT = 1.0


def plain_weights(nodes: tuple[float, ...]) -> Array:
    return _weights(nodes, np.ones((len(nodes) - 1, len(_WITHIN))))


def fitted_weights(
    nodes: tuple[float, ...], probabilities: Sequence[float], slopes: Sequence[float], floor: float
) -> Array:
    """The weights for the gradient of a probability p, given p and its slope at the nodes.

    That gradient is p(1 - p) times the gradient of the log-odds. The first factor makes much of its
    peak, and can be worked out between the nodes, so only the second is interpolated. `floor` is
    added to the first, so that no node weighs without limit.
    """
    at_nodes = np.clip(probabilities, _LEAST_PROBABILITY, _MOST_PROBABILITY)
    factors = at_nodes * (1 - at_nodes)
    between = expit(_cubic_between(np.array(nodes), logit(at_nodes), np.divide(slopes, factors)))
    return _weights(nodes, between * (1 - between) + floor) / (factors + floor)


def _cubic_between(nodes: Array, values: Array, slopes: Array) -> Array:
    """Returns, as [interval, point], the curve that has these values and slopes at the nodes."""
    points = nodes[:-1, None] + np.diff(nodes)[:, None] * _WITHIN
    curve = CubicHermiteSpline(nodes, values, slopes)(points)
    left, right = values[:-1, None], values[1:, None]
    lowest, highest = np.minimum(left, right), np.maximum(left, right)
    return curve.clip(lowest - _MOST_OVERSHOOT, highest + _MOST_OVERSHOOT)


def _weights(nodes: tuple[float, ...], factor: Array) -> Array:
    """The weights that integrate the interpolated values times `factor` [interval, point]."""
    moments = (_WITHIN**_POWERS * _SHARES) @ factor.T * np.diff(nodes) ** (_POWERS + 1)
    return np.einsum("kpin,pi->kin", _polynomials(nodes), moments)


@lru_cache(maxsize=64)
def _polynomials(nodes: tuple[float, ...]) -> Array:
    """Returns [2, power, interval, node]: both curves through 1 at one node and 0 at the others."""
    unit = np.eye(len(nodes))
    spline = CubicSpline(nodes, unit, bc_type="natural").c[::-1]
    lines = np.zeros_like(spline)
    lines[:2] = unit[:-1], np.diff(unit, axis=0) / np.diff(nodes)[:, None]
    return np.stack([lines, spline])
