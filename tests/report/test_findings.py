from dataclasses import replace

import numpy as np

import planted
from layerscope.analysis.papers.divergence import Divergence
from layerscope.analysis.papers.plateau import Plateau


def test_the_plateau_is_given_with_its_own_greatest_divergence(tmp_path):
    made = planted.measurement(0, "Who ?", "Ada came", "Ada", np.ones((4, 2)))
    section = planted.report_of(tmp_path, [made])[Divergence]
    retained = 0.9 * (1 - np.eye(4))
    retained[2, 3] = retained[3, 2] = 0.41
    section.maps["top2_retained"] = replace(section.maps["top2_retained"], mean=retained)
    [said] = replace(section, plateau=Plateau(2, 2, 2)).sentences()
    assert "Layers 2 to 3 form a plateau" in said
    assert "differ by 0.41 bits at most" in said
