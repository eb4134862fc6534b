"""A model whose weights are set by hand, so that the role of each of its five blocks is known.

Asked "red" it answers "apple", and asked "blue" it answers "sea". Block 2 copies the question's
colour to the passage's "king". Block 4 fetches it from there, and marks the answer that fits. The
other blocks pass their states on.
"""

import numpy as np
import torch
import transformers

import tiny
from layerscope.readers.loading import Checkpoint, save_checkpoint

ROLES = [["prepares"], ["reads"], ["carries"], ["picks"], ["settled"]]
FILLERS = [f"w{letter}{other}" for letter in "abcdef" for other in "abcdef"]
_WORDS = ["red", "blue", "apple", "sea", "king", "what", "how", "many", "7", "9", *FILLERS]
# Each feature is a pair of units with opposite signs, which a layer norm's centring leaves alone.
ASKS, COLOUR, IS_APPLE, IS_SEA, IS_KING, READ, FETCHED, FIRES, NOISE = range(0, 18, 2)
WIDTH = 32


def _pair(unit, size):
    vector = torch.zeros(WIDTH)
    vector[unit], vector[unit + 1] = size, -size
    return vector


def _copy(block, where, what, to):
    """Every token attends to the one that has the feature `where`, and takes `what` from it."""
    block.attention.self.query.bias[0] = 6
    block.attention.self.key.weight[0, where] = 6
    block.attention.self.value.weight[0, what] = 1
    block.attention.output.dense.weight[:, 0] = to


@torch.no_grad()
def save(folder):
    torch.manual_seed(0)
    special = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]"]
    tokenizer = transformers.BertTokenizer(vocab={w: i for i, w in enumerate(special + _WORDS)})
    config = tiny.config(blocks=5, hidden_size=WIDTH, num_attention_heads=1)
    model = transformers.BertForQuestionAnswering(config).eval()
    for name, weight in model.named_parameters():
        if "LayerNorm" not in name:
            weight.zero_()
    words = model.bert.embeddings.word_embeddings.weight
    words[:, NOISE::2] = torch.randn(len(words), (WIDTH - NOISE) // 2)
    words[:, NOISE + 1 :: 2] = -words[:, NOISE::2]
    for word, state in {
        "red": _pair(ASKS, 1) + _pair(COLOUR, 1),
        "blue": _pair(ASKS, 1) + _pair(COLOUR, -1),
        "apple": _pair(IS_APPLE, 1),
        "sea": _pair(IS_SEA, 1),
        "king": _pair(IS_KING, 1),
    }.items():
        words[tokenizer.convert_tokens_to_ids(word)] = state
    blocks = model.bert.encoder.layer
    for block in blocks:
        block.attention.output.dense.bias += _pair(NOISE, 0.3)
    _copy(blocks[1], ASKS, COLOUR, _pair(READ, 0.5))
    _copy(blocks[3], IS_KING, READ, _pair(FETCHED, 1))
    for unit, (answer, sign) in enumerate([(IS_APPLE, 1), (IS_SEA, -1)]):
        blocks[3].intermediate.dense.weight[unit, [answer, FETCHED]] = torch.tensor([2.0, 2 * sign])
        blocks[3].intermediate.dense.bias[unit] = -7
        blocks[3].output.dense.weight[:, unit] = _pair(FIRES, 1)
    model.qa_outputs.weight[:, FIRES] = 4
    model.qa_outputs.bias += 0.1
    save_checkpoint(Checkpoint("relay", model, tokenizer), folder)
    return folder


def records(passages, questions=("red", "what what blue")):
    rng, found = np.random.default_rng(0), []
    for _ in range(passages):
        words = ["apple", "sea", "king", "7", "9", *rng.choice(FILLERS, 12, replace=False)]
        context = " ".join(rng.permutation(words))
        found += [
            {"question": each, "context": context, "answer": "sea" if "blue" in each else "apple"}
            for each in questions
        ]
    return found
