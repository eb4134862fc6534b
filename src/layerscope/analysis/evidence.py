"""From stored signed scores to the evidence of words. Nothing is renormalised."""

import numpy as np

from layerscope.data.records import Array
from layerscope.data.text.words import token_shares
from layerscope.runs.records import Measurement


def evidence(measurement: Measurement) -> tuple[Array, list[tuple[str, Array]]]:
    """The words' evidence as [layer, word], and each special token's name and evidence by layer.

    Together they sum to the tokens' scores, since tokens that lie in no word make a last entry.
    """
    signed, window = measurement.attribution.signed.astype(np.float64), measurement.window
    shares = token_shares(window, measurement.words.spans, measurement.words.in_question)
    ordinary = np.zeros(len(shares), bool)
    ordinary[window.question] = ordinary[window.passage] = True
    special = [(measurement.tokens[i], signed[:, i]) for i in np.flatnonzero(~ordinary)]
    if (blank := ordinary & ~shares.any(axis=1)).any():
        special.append(("blanks", signed[:, blank].sum(axis=1)))
    return signed @ shares, special
