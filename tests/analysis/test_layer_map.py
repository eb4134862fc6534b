"""The roles that the trace's intervals give, and the sentences about them."""

import numpy as np
import pytest

from layerscope.analysis.block_roles import block_roles
from layerscope.analysis.sections.layer_map import LayerMap, TraceShares
from layerscope.analysis.statistics import Clusters
from layerscope.runs.records import TRACE_GROUPS

PAIRS = 20
# Added to one layer's share, this gives the mean an interval of about 3 points on either side.
NOISE = np.linspace(-0.1, 0.1, PAIRS)


def shares_of(question, answers, special=0.0):
    by_group = {"question": np.array(question), "answers": np.array(answers), "special": special}
    by_group["passage"] = 1 - sum(np.asarray(each) for each in by_group.values())
    one = np.stack(np.broadcast_arrays(*(by_group[name] for name in TRACE_GROUPS)))
    return np.tile(one.astype(float), (PAIRS, 1, 1))


def map_of(shares):
    clusters = Clusters(np.arange(PAIRS))
    means = {name: clusters.estimate(shares[:, i]) for i, name in enumerate(TRACE_GROUPS)}
    trace = TraceShares(PAIRS, PAIRS, {}, 0, means, None)
    return LayerMap(trace, block_roles(shares, clusters, judged=True), "", unfinished=False)


@pytest.mark.parametrize(
    ("gain", "roles", "possible"),
    [
        (0.05, ["carries"], []),
        (0.09998, [], ["picks"]),
        (0.11, [], ["picks"]),
        (0.15, ["picks"], []),
    ],
)
def test_a_role_is_possible_where_its_interval_spans_the_bar(gain, roles, possible):
    shares = shares_of([1, 0.2, 0.2, 0], [0, 0.02, 0.02 + gain, 1])
    shares[:, TRACE_GROUPS.index("answers"), 2] += NOISE
    layer_map = map_of(shares)
    entry, said = layer_map.entries()["layer_map"][1], " ".join(layer_map.sentences())
    assert (entry["roles"], entry["possible"]) == (roles, possible)
    assert ("Block 2 possibly picks the answer" in said) == bool(possible)
    assert ("Block 2 neither reads nor picks" in said) == (roles == ["carries"])
    table = layer_map.tables()[0]
    _, role, _, gained = map(table.text, table.rows[1])
    assert role == ("possibly picks" if possible else roles[0])
    assert gained.startswith(f"{100 * gain:.1f} [")
    assert layer_map.charts()[0].possible[1] == possible


def test_preparing_is_possible_where_the_questions_share_may_be_under_its_bar():
    shares = shares_of([1, 0.96, 0.91, 0], [0, 0, 0, 1])
    shares[:, TRACE_GROUPS.index("question"), 2] += NOISE
    layer_map = map_of(shares)
    assert [each.in_words for each in layer_map.blocks[:2]] == ["prepares", "possibly prepares"]
    assert "Block 2 possibly prepares the text" in " ".join(layer_map.sentences())


def test_a_block_is_said_to_do_most_only_if_the_intervals_show_it():
    def said(middle):
        shares = shares_of([1, middle, 0], [0, 0, 1])
        shares[:, TRACE_GROUPS.index("question"), 1] += NOISE
        return map_of(shares).sentences()[0]

    assert "Of these, block 1 does most" in said(0.3)
    assert said(0.49).endswith("from 100% to 49%, and across block 2 from 49% to 0%.")


def test_the_bar_is_lower_in_a_deeper_model():
    def first_block(blocks):
        return map_of(shares_of([1, *[0.93] * blocks], [0] * (blocks + 1))).blocks[0].roles

    assert (first_block(12), first_block(24)) == (["prepares"], ["reads"])


def test_a_block_at_the_bar_is_seldom_put_firmly_on_either_side():
    rng, clusters, firm = np.random.default_rng(0), Clusters(np.arange(PAIRS)), 0
    for _ in range(300):
        shares = shares_of([1, 0.9, 0], [0, 0, 1])
        shares[:, TRACE_GROUPS.index("question"), 1] += rng.normal(0, 0.1, PAIRS)
        firm += "reads" not in block_roles(shares, clusters, judged=True)[0].possible
    assert 0 < firm / 300 < 0.08


def test_the_sentences_say_where_the_choice_goes_and_when_it_comes_back():
    special = np.array([0, 0.7, 0.3, 0])
    said = " ".join(map_of(shares_of([1, 0.2, 0.6, 0], [0, 0, 0, 1], special)).sentences())
    assert (
        "Block 2 moves the choice back: the question's share of the choice rises from 20%" in said
    )
    [reading, *_] = map_of(shares_of([1, 0.05, 0], [0, 0, 1], np.array([0, 0.7, 0]))).sentences()
    assert reading.startswith("Block 1 reads the question into the special tokens.")
