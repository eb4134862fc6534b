"""Stored runs whose numbers are chosen by the test, with no model behind them."""

import re

import numpy as np

from layerscope.config.analysis import Analysis
from layerscope.config.answering import Answering
from layerscope.config.recipe import Recipe
from layerscope.config.sampling import Sampling
from layerscope.data.records import Example, Span
from layerscope.readers.records import Input
from layerscope.readers.span.answer import SpanAnswer
from layerscope.readers.words import count_numerical, window_words
from layerscope.report.contents import analyse
from layerscope.runs.files import jsonable
from layerscope.runs.folder import RunFolder
from layerscope.runs.manifest import DataInfo, Manifest, ModelInfo
from layerscope.runs.records import Attribution, Measurement


def span_answer(text, span=(0, 0), *, abstained=False, confidence=1, tokens=1, nulls=(0, 0)):
    return SpanAnswer(
        text=text,
        start=span[0],
        end=span[1],
        window=0,
        start_token=0,
        end_token=tokens - 1,
        score=1.0,
        null_min=nulls[0],
        null_max=nulls[1],
        abstained=abstained,
        confidence=confidence,
        confidence_sum=confidence,
        confidence_joint=confidence,
    )


def measurement(rank, question, context, answer, weights, **chosen):
    """One token for each blank-separated word. `weights` is [layer, passage token]."""
    asked, told = ([m.span() for m in re.finditer(r"\S+", text)] for text in (question, context))
    offsets = np.array([(0, 0), *asked, (0, 0), *told, (0, 0)])
    passage = range(len(asked) + 2, len(offsets) - 1)
    ids = np.zeros(len(offsets), int)
    window = Input(ids, ids, offsets, {"question": range(1, len(asked) + 1), "passage": passage})
    norms = np.zeros((len(weights), len(offsets))) + chosen.get("elsewhere", 0)
    norms[:, passage] = weights
    span = Span(context.index(answer), context.index(answer) + len(answer))
    gold = chosen.get("gold", (answer,))
    example = Example(
        chosen.get("id", f"q{rank}"), question, context, gold, (span,) if gold else ()
    )
    words, layers = window_words(example, window, english=True), len(norms)
    confidence, length = chosen.get("confidence", 0.5), chosen.get("answer_tokens", 1)
    abstained = chosen.get("abstained", False)
    gap = chosen.get("gap", np.zeros(layers))
    return Measurement(
        rank=rank,
        supplementary=chosen.get("stratum") == "quantifier",
        example=example,
        answer=span_answer(answer, span, abstained=abstained, confidence=confidence, tokens=length),
        window=window,
        tokens=("token",) * len(offsets),
        words=words,
        positions=(0, 0),
        focus=span,
        attribution=Attribution(norms, norms, gap, np.full(layers, 7), np.ones(layers)),
        extras={
            "numerical_words": count_numerical(example, words),
            "distances": chosen.get("distances", np.ones((layers, 4))),
        },
        token_categories=np.full(len(offsets), 4),
    )


def store(path, measurements, controls=(), *, name="planted", n=None, **recipe):
    blocks = len(measurements[0].attribution.gap) - 1
    unanswerable = any(each.example.gold == () for each in measurements)
    manifest = Manifest(
        ModelInfo(name, "0" * 64, "bert", blocks),
        DataInfo(name, "0" * 64, "flat", len(measurements), True, unanswerable),
        "default",
        Recipe(**recipe),
        Answering(window=384, overlap=128, abstain=unanswerable),
        "fp32",
        Sampling(n=n or sum(not each.supplementary for each in measurements)),
        len(measurements),
        {},
    )
    folder = RunFolder(path)
    folder.write_manifest(manifest)
    folder.write("main", measurements)
    folder.write("control", controls)
    return folder, manifest


def report_of(path, measurements, controls=(), **analysis):
    folder, manifest = store(path, measurements, controls)
    return analyse(folder, manifest, Analysis(**analysis))[1]


def summary_of(path, measurements, controls=(), **analysis):
    return jsonable(report_of(path, measurements, controls, **analysis).entries())
