"""A model whose weights are set by hand, so that its true ranking is known.

It answers "sea", but only if the passage holds the key word "king". Block 1 passes the states on.
Block 2 averages the key's feature into every token, and fires where that meets the answer's.
"""

import numpy as np
import torch
import transformers

import tiny
from layerscope.readers.loading import Checkpoint, save_checkpoint

ANSWER, KEY = "sea", "king"
KEYS_IN_A_PASSAGE = 4
# Each feature is a pair of units with opposite signs, which a layer norm's centring leaves alone.
IS_ANSWER, IS_KEY, CONSTANT, KEY_SEEN, FIRES = range(0, 10, 2)
WIDTH = 32


def _tokenizer():
    words = [
        ANSWER,
        KEY,
        "what",
        *(f"w{letter}{other}" for letter in "abcdef" for other in "abcdef"),
    ]
    special = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]"]
    return transformers.BertTokenizer(vocab={w: i for i, w in enumerate(special + words)}), words[
        3:
    ]


def _pair(unit, size):
    vector = torch.zeros(WIDTH)
    vector[unit], vector[unit + 1] = size, -size
    return vector


@torch.no_grad()
def save(folder, like_the_key=(), heads=1, planted_head=1):
    torch.manual_seed(0)
    tokenizer, _ = _tokenizer()
    config = tiny.config(blocks=2, hidden_size=WIDTH, num_attention_heads=heads)
    model = transformers.BertForQuestionAnswering(config).eval()
    for name, weight in model.named_parameters():
        if "LayerNorm" not in name:
            weight.zero_()
    words = model.bert.embeddings.word_embeddings.weight
    words[:, 10::2] = torch.randn(len(words), WIDTH // 2 - 5)
    words[:, 11::2] = -words[:, 10::2]
    for word, unit in ((ANSWER, IS_ANSWER), *((word, IS_KEY) for word in (KEY, *like_the_key))):
        words[tokenizer.convert_tokens_to_ids(word)] = _pair(unit, 1)
    first, second = model.bert.encoder.layer
    for block in (first, second):
        block.attention.output.dense.bias += _pair(CONSTANT, 2)
    unit = (planted_head - 1) * WIDTH // heads
    second.attention.self.value.weight[unit, IS_KEY] = 1
    second.attention.output.dense.weight[:, unit] = _pair(KEY_SEEN, 5)
    if heads > 1:
        # Only the answer looks for the key, so this head's output is far from its mean.
        second.attention.self.query.weight[unit, IS_ANSWER] = 1
        second.attention.self.key.weight[unit, IS_KEY] = 1
    second.intermediate.dense.weight[0, [IS_ANSWER, KEY_SEEN]] = torch.tensor([2.0, 3.0])
    second.intermediate.dense.bias[0] = -5.5
    second.output.dense.weight[:, 0] = _pair(FIRES, 1)
    model.qa_outputs.weight[:, FIRES] = 3
    model.qa_outputs.bias += 0.1
    save_checkpoint(Checkpoint("mechanism", model, tokenizer), folder)
    return folder


def records(count):
    rng, (_, fillers) = np.random.default_rng(0), _tokenizer()
    return [
        {"question": "what", "context": " ".join(rng.permutation(words)), "answer": ANSWER}
        for _ in range(count)
        for words in [[ANSWER, *[KEY] * KEYS_IN_A_PASSAGE, *rng.choice(fillers, 30, replace=False)]]
    ]
