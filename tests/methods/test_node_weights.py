from itertools import pairwise

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.interpolate import CubicSpline
from scipy.special import expit

from layerscope.config.recipe import Recipe
from layerscope.methods.node_weights import fitted_weights, plain_weights
from layerscope.methods.quadrature import AdaptiveRule

NODES = (0.0, 0.125, 0.25, 0.3125, 0.375, 0.5, 0.75, 1.0)
INTERVALS = list(pairwise(NODES))


def settled(rule, value, slope):
    nodes = [0.0, 1.0]
    while nodes:
        for node in nodes:
            rule.observe(node, value(node), slope(node))
        nodes = rule.propose()
    return rule


def integral(rule, integrand):
    return sum(weight * integrand(node) for node, weight in rule.weights().items())


def test_plain_weights_are_the_trapezoid_rules_and_a_splines():
    values = np.random.default_rng(0).normal(size=len(NODES))
    lines, spline = plain_weights(NODES) @ values
    np.testing.assert_allclose(lines, np.diff(NODES) * (values[1:] + values[:-1]) / 2)
    curve = CubicSpline(NODES, values, bc_type="natural")
    np.testing.assert_allclose(spline, [curve.integrate(*each) for each in INTERVALS])


def test_fitted_weights_are_exact_for_cubic_log_odds_with_a_straight_gradient():
    odds, nodes = np.polynomial.Polynomial([-6, 10, 30, -25]), np.array(NODES)

    def factor(a):
        return expit(odds(a)) * expit(-odds(a))

    def gradient(a):
        return factor(a) * (3 - 5 * a)

    weights = fitted_weights(NODES, expit(odds(nodes)), factor(nodes) * odds.deriv()(nodes), 0)
    expected = [quad(gradient, *each)[0] for each in INTERVALS]
    np.testing.assert_allclose(weights @ gradient(nodes), [expected] * 2, atol=1e-9)


def test_fitted_weights_stay_finite_where_a_probability_is_rounded_to_0_or_1():
    weights = fitted_weights((0.0, 0.5, 1.0), [0.0, 0.5, 1.0], [1e5, 3.0, -1e-3], floor=0.002)
    assert np.abs(weights).max() < 0.25 / 0.002


def test_fitted_weights_need_fewer_nodes_for_steep_climbs_and_keep_the_tolerance():
    nodes, errors = {"fitted": 0, "plain": 0}, {"fitted": 0, "plain": 0}
    for centre, steepness in np.random.default_rng(0).uniform([0.2, 20], [0.6, 80], (20, 2)):

        def value(a, centre=centre, steepness=steepness):
            return 2 * expit(6 * np.tanh((a - centre) * steepness / 6))

        def slope(a):
            return (value(a + 1e-6) - value(a - 1e-6)) / 2e-6

        def one_tokens(a):
            return slope(a) * np.cos(4 * a)

        expected = quad(one_tokens, 0, 1, points=[centre], epsabs=1e-6)[0]
        for name in nodes:
            # A target that is no probability gets plain weights.
            target = "probability" if name == "fitted" else "logit"
            rule = settled(AdaptiveRule(Recipe(target=target)), value, slope)
            nodes[name] += len(rule.values)
            errors[name] += abs(integral(rule, one_tokens) - expected) / rule.rise
    assert nodes["fitted"] < 0.9 * nodes["plain"]
    assert max(errors.values()) / 20 < Recipe().tolerance


@pytest.mark.parametrize("centre", [0.02, 0.19, 0.44, 0.93])
def test_fitted_weights_find_a_narrow_climb_of_a_probability_wherever_it_is(centre):
    def value(a):
        return 1 + 0.98 * np.tanh((a - centre) * 120)

    def slope(a):
        return 0.98 * 120 / np.cosh((a - centre) * 120) ** 2

    rule = settled(AdaptiveRule(Recipe()), value, slope)
    assert integral(rule, slope) == pytest.approx(rule.rise, rel=0.05)
    assert integral(rule, lambda a: a * slope(a)) == pytest.approx(centre * rule.rise, rel=0.1)
    assert len(rule.values) < 25


@pytest.mark.parametrize("target", ["logit", "log-odds", "contrast"])
def test_only_a_probability_gets_fitted_weights(target):
    found = settled(AdaptiveRule(Recipe(target=target)), np.sin, np.cos).weights()
    np.testing.assert_allclose([*found.values()], plain_weights((*found,)).mean(axis=0).sum(axis=0))


def test_rounding_noise_at_one_node_is_not_chased():
    def value(a):
        return a + 0.2 * (a == 0.375)

    exact, rounded = (
        settled(AdaptiveRule(Recipe(target="logit"), rounded=each), value, np.ones_like)
        for each in (False, True)
    )
    assert len(rounded.values) < len(exact.values) / 2
    assert integral(rounded, np.ones_like) == pytest.approx(rounded.rise)
