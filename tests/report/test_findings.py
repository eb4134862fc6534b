import numpy as np

from layerscope.report.findings import findings
from layerscope.store.files import read_json


def test_the_plateau_is_given_with_its_own_greatest_divergence(full_run):
    summary = read_json(full_run.path / "summary.json")
    last = summary["layers"] - 1
    retained = 0.9 * (1 - np.eye(last + 1))
    retained[last - 1, last] = retained[last, last - 1] = 0.41
    summary["divergence"]["top2_retained"]["mean"] = retained.tolist()
    summary["plateau"]["first_layer"] = last - 1
    said = " ".join(findings(summary))
    assert f"Layers {last - 1} to {last} form a plateau" in said
    assert "differ by 0.41 bits at most" in said
