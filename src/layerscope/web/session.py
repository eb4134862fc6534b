"""What each route does. It only calls the library, and remembers the last results."""

import base64
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

from layerscope.analysis.block_roles import HOW_TO_READ
from layerscope.analysis.evidence_map import evidence_map
from layerscope.analysis.example_view import example_view
from layerscope.analysis.features import WordView
from layerscope.analysis.results.blocks import Block, Findings, Heading, Note
from layerscope.analysis.results.charts import Chart
from layerscope.analysis.results.wording import listed, quoted
from layerscope.api.asking import example_of, nothing_to
from layerscope.api.difference import Difference
from layerscope.api.explain import unattributed
from layerscope.api.explainer import Explainer
from layerscope.api.explanation import Explanation, source_of, view_of
from layerscope.api.interventions import Ablation, Heads, Trace, blocks_of, head_map, trace_chart
from layerscope.config.recipe import FIRST_FLOW_NODES
from layerscope.report.figure_files import figures_as_files, inline_svg
from layerscope.report.page import explanation_page, payload
from layerscope.runs.files import jsonable
from layerscope.web.jobs import Event
from layerscope.web.python_lines import python_lines
from layerscope.web.requests import Asked, KnockedOut, Request

_REMEMBERED = 32
_MOST_NAMED = 6
# Beyond so many tokens the first picture takes one node less, so that it still comes quickly.
_SHORT_WINDOW = 100


class Session:
    def __init__(self, explainer: Explainer, made_with: dict[str, Any]) -> None:
        """`made_with` holds the explainer's arguments, for the Python lines."""
        self._explainer, self._made_with = explainer, made_with
        self._finished: dict[Asked, Explanation] = {}
        remember = lru_cache(_REMEMBERED)
        self._preview, self._heads = remember(self._preview_afresh), remember(explainer.heads)
        self._trace = remember(explainer.trace)

    def explain(self, request: Request) -> Iterator[Event]:
        asked = request.asked
        if asked not in self._finished:
            yield _progress("reading")
            with nothing_to("explain"):
                example = example_of(
                    asked.question, asked.context, asked.answer, asked.answer_start
                )
            explainer = self._explainer
            view = unattributed(
                explainer._reader, example, asked.span, asked.versus, explainer._settings
            )
            answer, others = view.measurement.answer, view.measurement.alternatives
            result = {
                "answer": answer,
                "candidates": others.candidates,
                "answers_by_layer": others.by_layer,
            }
            yield {"event": "answer", "result": jsonable(result), "view": _shown(view)}
            yield _progress("attributing")
            nodes = 4 if len(view.measurement.tokens) <= _SHORT_WINDOW else 3
            nodes = FIRST_FLOW_NODES if asked.recipe == "flow" else nodes
            yield _explanation(self._preview(asked, nodes), provisional=True)
            yield _progress("refining")
        yield _explanation(self._explained(asked), provisional=False)

    def ablate(self, request: Request) -> Iterator[Event]:
        yield _progress("knocking out")
        found = self._ablation(request)
        yield {"event": "ablation", "result": jsonable(found), "view": _in_words(found, request)}

    def heads(self, request: Request) -> Iterator[Event]:
        yield _progress("knocking out each head")
        found = self._heads_of(request)
        yield {"event": "heads", "result": jsonable(found), "view": head_map(found).title}

    def trace(self, request: Request) -> Iterator[Event]:
        yield _progress("tracing")
        found = self._trace_of(request)
        yield {"event": "trace", "result": jsonable(found), "view": inline_svg(trace_chart(found))}

    def diff(self, request: Request) -> Iterator[Event]:
        yield _progress("comparing")
        found = self._difference(request)
        rows = msgspec.json.decode(found.to_frame().to_json(orient="records", double_precision=15))
        yield {"event": "difference", "result": rows, "view": inline_svg(found._chart())}

    def save(self, request: Request) -> Iterator[Event]:
        yield _progress("saving")
        name, _, ending = request.file.partition(".")
        if ending == "py":
            content = python_lines(self._made_with, request).encode()
        elif ending == "html":
            content = self._page(request).encode()
        else:
            files = figures_as_files([self._chart(name, request)])
            content = next(data for own, data in files if own.endswith(ending))
        yield {"event": "file", "name": request.file, "base64": base64.b64encode(content).decode()}

    def _explained(self, asked: Asked) -> Explanation:
        found = self._finished.pop(asked, None) or self._explainer.explain(
            **msgspec.structs.asdict(asked)
        )
        self._finished = dict([*self._finished.items(), (asked, found)][-_REMEMBERED:])
        return found

    def _preview_afresh(self, asked: Asked, nodes: int) -> Explanation:
        """It has fewer nodes than the picture that follows it, and the same method."""
        recipe = "preview" if asked.recipe == "default" else asked.recipe
        given: dict[str, Any] = msgspec.structs.asdict(asked) | {"recipe": recipe}
        return self._explainer.explain(**given, max_nodes=nodes)

    def _ablation(self, request: Request) -> Ablation:
        out = msgspec.structs.asdict(request.knocked_out or KnockedOut())
        return self._explainer.ablate(request.question, request.context, span=request.span, **out)

    def _heads_of(self, request: Request) -> Heads:
        return self._heads(request.question, request.context, span=request.span)

    def _trace_of(self, request: Request) -> Trace:
        return self._trace(request.question, request.other_question, request.context)

    def _difference(self, request: Request) -> Difference:
        assert request.before is not None
        return self._explained(request.before).diff(self._explained(request.asked))

    def _chart(self, name: str, request: Request) -> Chart:
        if name == "heads":
            return head_map(self._heads_of(request))
        if name == "trace":
            return trace_chart(self._trace_of(request))
        if name == "difference":
            return self._difference(request)._chart()
        explanation = self._explained(request.asked)
        return evidence_map(view_of(explanation), source_of(explanation))

    def _page(self, request: Request) -> str:
        explanation = self._explained(request.asked)
        more: list[Block] = []
        if request.knocked_out:
            more += [Heading("Knocked out"), Findings(_in_words(self._ablation(request), request))]
        if request.with_heads:
            more += blocks_of(self._heads_of(request))
        if request.before:
            more += [Heading("What changed"), self._chart("difference", request)]
        if request.other_question:
            heading = Heading(f"Against the question {quoted(request.other_question, 200)}")
            more += [heading, self._chart("trace", request), Note(HOW_TO_READ)]
        return explanation_page(view_of(explanation), source_of(explanation), more)


def _progress(stage: str) -> Event:
    return {"event": "progress", "stage": stage}


def _explanation(found: Explanation, *, provisional: bool) -> Event:
    view = _shown(found._view) | {"source": source_of(found)}
    return {
        "event": "explanation",
        "provisional": provisional,
        "result": found.to_dict(),
        "view": view,
    }


def _shown(view: WordView) -> dict[str, Any]:
    """As the report holds an example, and with the characters by which a click names a word."""
    return payload(example_view(view)) | {"spans": view.measurement.words.spans.tolist()}


def _in_words(found: Ablation, request: Request) -> list[str]:
    settings, before, answer = found.settings, found.before, found.answer
    texts = {"question_words": request.question.strip(), "words": request.context}
    pieces = [quoted(text[a:b], 24) for part, text in texts.items() for a, b in settings[part]]
    named = ", ".join(pieces) if len(pieces) <= _MOST_NAMED else f"{len(pieces)} pieces of text"
    gone = [f"{named} at layer {settings['layer']}"] * bool(pieces)
    gone += [f"head {block}.{head}" for block, head in settings["heads"]]
    same = (answer.start, answer.end) == (before.start, before.end)
    return [
        f"Without {listed(gone)}, the answer is {'still' if same else 'now'} "
        f"{'none' if answer.abstained else quoted(answer.text)}, with probability "
        f"{answer.confidence:.3f}.",
        f"{quoted(before.text)} goes from probability {before.probability:.3f} to "
        f"{found.after.probability:.3f}. Added over its start and end, its log-odds "
        f"{'fall' if found.fall >= 0 else 'rise'} by {abs(found.fall):.2f}.",
    ]
