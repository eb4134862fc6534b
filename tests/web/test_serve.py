"""A real server in a process of its own, asked by a program and by a real browser."""

import base64
import http.client
import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pytest

import layerscope
import relay
from layerscope.web import jobs, requests

HOSTILE = '</script><img src=x onerror="document.title=1"> 😀 \\ \'"'
PASSAGE = "waa apple wab king wac sea wad"
ASKED = {"question": "red", "context": PASSAGE}
LONG = {"question": "red", "context": " ".join(relay.FILLERS * 1300)}


@contextmanager
def serving(*arguments):
    command = [sys.executable, "-m", "layerscope", "serve", "--port", "0", *map(str, arguments)]
    # A shell's background job ignores Ctrl-C, and the server would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            address = process.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:"), process.stderr.read()
            yield SimpleNamespace(process=process, address=address, port=urlsplit(address).port)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    quick = {"figures": False, "projection": "none", "resamples": 100, "progress": False}
    model = relay.save(root / "model")
    run = layerscope.study(
        relay.records(2), model, out=root / "run", precision="fp32", traces=0, **quick
    )
    return SimpleNamespace(run=run, explainer=layerscope.Explainer(model, precision="fp32"))


@pytest.fixture(scope="module")
def server(planted):
    with serving(planted.run.path) as started:
        yield started


def call(server, path, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=120)
    text = body if isinstance(body, bytes) or body is None else json.dumps(body)
    headers = {"Content-Type": "application/json"} | headers
    connection.request("GET" if body is None else "POST", path, text, headers)
    return connection.getresponse()


def events(server, route, body):
    return [json.loads(line) for line in call(server, f"/api/{route}", body)]


def test_every_route_gives_the_librarys_numbers(server, planted):
    explainer, found = planted.explainer, events(server, "explain", ASKED | {"versus": "sea"})
    results = [each for each in found if each["event"] != "progress"]
    assert [(e["event"], e.get("provisional")) for e in results] == [
        ("answer", None),
        ("explanation", True),
        ("explanation", False),
        ("done", None),
    ]
    own = explainer.explain(**ASKED, versus="sea")
    assert results[0]["result"]["candidates"][0]["text"] == own.answer.text == "apple"
    np.testing.assert_allclose(results[2]["result"]["word_evidence"], own.word_evidence, atol=1e-5)
    more = {"knocked_out": {"words": [[14, 18]], "layer": 2}, "other_question": "blue"}
    more |= {"before": ASKED | {"question": "blue"}}
    ablation, heads, trace, rows = (
        events(server, route, ASKED | more)[-2]["result"]
        for route in ("ablate", "heads", "trace", "diff")
    )
    assert ablation["fall"] == pytest.approx(explainer.ablate(**ASKED, words="king", layer=2).fall)
    np.testing.assert_allclose(heads["falls"], explainer.heads(**ASKED).falls, atol=1e-5)
    shares = explainer.trace("red", "blue", PASSAGE).shares
    np.testing.assert_allclose(trace["shares"]["passage"], shares["passage"], atol=1e-5)
    frame = explainer.explain("blue", PASSAGE).diff(explainer.explain(**ASKED)).to_frame()
    np.testing.assert_allclose(
        [e["evidence_change"] for e in rows], frame.evidence_change, atol=1e-5
    )


def test_the_saved_lines_reproduce_the_view_and_users_text_stays_text(server):
    view = {"question": "red", "context": f"{PASSAGE} {HOSTILE}\nimport os", "span": "sea"}
    view |= {
        "knocked_out": {"heads": [[2, 1]]},
        "other_question": "blue",
        "with_heads": True,
        "before": ASKED,
    }

    def saved(file):
        return base64.b64decode(events(server, "save", view | {"file": file})[-2]["base64"])

    exec(saved("lines.py").decode(), made := {})
    assert made["context"] == view["context"] and made["explanation"].explained == "sea"
    assert made["ablation"].fall == pytest.approx(
        events(server, "ablate", view)[-2]["result"]["fall"]
    )
    assert {"heads", "trace", "difference"} <= made.keys() and "os" not in made
    assert saved("page.html").count(b"<figure data-chart") == 3 and b"<img" not in saved(
        "page.html"
    )
    assert saved("trace.pdf").startswith(b"%PDF") and saved("evidence.png").startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "message"),
    [
        ("/", None, {"Host": "other.example"}, 403, "only to localhost"),
        ("/api/about", None, {"Host": "localhost.other.example"}, 403, "only to localhost"),
        ("/api/explain", ASKED, {"Origin": "http://other.example"}, 403, "its own page"),
        ("/api/explain", ASKED, {"Origin": "http://127.0.0.1:1"}, 403, "its own page"),
        ("/api/explain", ASKED, {"Origin": "null"}, 403, "its own page"),
        ("/api/explain", ASKED, {"Content-Type": "text/plain"}, 415, "application/json"),
        (
            "/api/about",
            None,
            {"Host": "localhost:9", "Origin": "http://localhost:9"},
            200,
            "blocks",
        ),
        ("/api/explain", b" " * (requests.MOST_BYTES + 1), {}, 413, "more than the 4 MB"),
        ("/api/explain", b"{", {}, 400, "cannot be read"),
        ("/api/explain", ASKED | {"span": 3}, {}, 400, "$.span"),
        ("/api/explain", ASKED | {"question": " "}, {}, 400, "The question is empty"),
        ("/api/explain", ASKED | {"context": "a" * 200_001}, {}, 400, "limit here is 200,000"),
        ("/api/trace", ASKED, {}, 400, "needs `other_question`"),
        (
            "/api/explain",
            ASKED | {"span": "queen"},
            {},
            200,
            "The span 'queen' is not in the passage",
        ),
        ("/api/examples?id=x", None, {}, 404, "no example 'x'"),
        ("/manifest.json", None, {}, 404, "Not Found"),
        ("/report/../manifest.json", None, {}, 404, "Not Found"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_guards_and_bad_input(server, path, body, headers, status, message):
    response = call(server, path, body, **headers)
    assert (response.status, message in response.read().decode()) == (status, True)


def test_a_newer_request_cancels_only_its_own_pages_older_one(server):
    older = call(server, "/api/explain", LONG | {"page": "a"})
    while "total" not in (event := json.loads(older.readline())):
        pass
    assert event["stage"] == "reading" and event["total"] > 100
    others = call(server, "/api/heads", ASKED | {"page": "b"})
    assert events(server, "heads", ASKED | {"page": "a"})[-1] == {"event": "done"}
    assert [json.loads(line)["event"] for line in older][-1] == "cancelled"
    assert [json.loads(line)["event"] for line in others][::3] == ["waiting", "done"]


def test_work_stops_when_nobody_waits_and_the_queue_is_bounded():
    queue, heard, steps = jobs.Jobs(), [], []

    def endless():
        while True:
            steps.append(time.sleep(0.001))
            yield {"event": "progress"}

    waiting = [jobs.Job(None, endless, heard.append) for _ in range(jobs.MOST_WAITING)]
    for job in waiting:
        queue.submit(job)
    with pytest.raises(jobs.Busy):
        queue.submit(jobs.Job(None, endless, heard.append))
    worker = threading.Thread(target=queue.work_while, args=[lambda: not steps], daemon=True)
    worker.start()
    while not steps:
        time.sleep(0.001)
    for job in waiting:
        queue.cancel(job)
    worker.join(30)
    assert not worker.is_alive() and heard.count({"event": "cancelled"}) == len(waiting)


def test_a_caller_that_leaves_takes_its_request_along(server):
    left = [call(server, "/api/explain", LONG | {"question": "blue " * i}) for i in range(1, 8)]
    for each in left:
        each.close()
    time.sleep(2)
    assert events(server, "heads", ASKED)[0]["event"] != "waiting"


def test_a_port_in_use_gets_one_message(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use" in cli("serve", "--port", port).err


@pytest.fixture
def page(browser):
    context, faults = browser.new_context(), []
    context.on("weberror", lambda error: faults.append(str(error.error)))
    context.on(
        "request",
        lambda r: r.url.startswith(("http://127.0.0.1:", "blob:", "data:")) or faults.append(r.url),
    )
    yield context.new_page()
    context.close()
    assert faults == []


def expect(page, selector):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect(page.locator(selector).first)


def ask(page, question, context=PASSAGE):
    page.fill("[name=question]", question)
    page.fill("[name=context]", context)
    page.click(".ask")
    expect(page, ".viewer .question").to_have_text(question)
    expect(page, ".stage").to_contain_text("converged")


def test_asking_contrasting_knocking_out_tracing_and_going_back(server, page, planted):
    page.goto(server.address)
    expect(page, ".passage").to_have_text(planted.run[0].context)
    ask(page, "blue")
    ask(page, "red")
    expect(page, ".changed").to_contain_text("The answer was “sea”")
    expect(page, "[data-picture=difference]").to_contain_text("red (question, added)")
    page.locator(".why-not").first.click()
    expect(page, ".viewer").to_contain_text("Explained: “apple” against")
    page.locator(".passage .word >> text=sea").evaluate(
        "word => getSelection().selectAllChildren(word)"
    )
    expect(page, "[name=span]").to_have_value("sea")
    page.click("text=Why not this? >> nth=-1")
    expect(page, ".passage .rival").to_have_text("sea")
    page.click(".reset")
    expect(page, ".stage").to_have_text("converged")

    page.fill("[type=range]", "2")
    page.click(".passage .word >> text=king")
    fall = planted.explainer.ablate("red", PASSAGE, words="king", layer=2).fall
    expect(page, ".knocked").to_contain_text(f"log-odds rise by {-fall:.2f}")
    page.click("button.heads")
    page.click('[data-head="4.1"]')
    expect(page, ".knocked").to_contain_text("at layer 2 and head 4.1")
    page.click(".undo")
    expect(page, ".knocked").to_contain_text("at layer 2, the answer")
    assert page.locator(".word.out").all_inner_texts() == ["king"]
    page.click(".undo")
    expect(page, ".knocked").to_be_hidden()

    page.fill("[name=other]", "what red")
    page.press("[name=other]", "Enter")
    expect(page, ".error").to_contain_text("two answers overlap")
    page.fill("[name=other]", "blue")
    page.click("button.trace")
    expect(page, "[data-picture=trace]").to_contain_text("between “apple” and “sea”")
    with page.expect_download() as started:
        page.click("button.python")
    assert "explainer.trace(question, 'blue', context)" in Path(started.value.path()).read_text()

    page.fill("[name=question]", "not asked yet")
    page.reload()
    expect(page, "[data-picture=trace]").to_be_visible()
    assert page.input_value("[name=question]") == "not asked yet"
    assert page.inner_text(".layer-number") == "2"
    page.go_back()
    expect(page, "[data-picture=trace]").to_be_hidden()
    page.click("text=What you tried")
    page.click(".tried button >> text=blue")
    expect(page, ".viewer .question").to_have_text("blue")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_flow_is_a_labelled_recipe_that_is_refined_and_never_turns_into_another(
    server, page, planted
):
    for recipe, method in (("default", "integrated-gradients"), ("flow", "flow")):
        found = events(server, "explain", ASKED | {"recipe": recipe, "span": "king"})
        first, last = (each["result"] for each in found if each["event"] == "explanation")
        assert first["settings"]["method"] == last["settings"]["method"] == method
    assert (first["nodes"][0], last["nodes"][0]) == (5, 13)
    own = planted.explainer.explain(**ASKED, span="king", recipe="flow")
    np.testing.assert_allclose(last["word_evidence"], own.word_evidence, atol=1e-4)
    page.goto(server.address)
    ask(page, "red")
    page.select_option("[name=recipe]", "flow")
    expect(page, ".stage").to_have_text("flow, 13 nodes")
    expect(page, ".source").to_contain_text("recipe flow: flow of the log-odds, mask baseline")
    with page.expect_download() as started:
        page.click("button.python")
    assert "recipe='flow'" in Path(started.value.path()).read_text()
    page.go_back()
    expect(page, ".stage").to_have_text("converged")
    assert page.input_value("[name=recipe]") == ""


class LateExamples:
    """Holds back each example that the page asks for, as a slow connection would."""

    def __init__(self, page):
        self.page, self.held = page, []
        page.route("**/api/examples?id=*", lambda route: self.held.append(route))
        # The timer fires only after the page has done all that it does with the reply.
        page.add_init_script("""
            const read = Response.prototype.json;
            Response.prototype.json = function () {
              const mark = () => setTimeout(() => (window.arrived ||= this.url.includes("?id=")));
              return read.call(this).finally(mark);
            };
        """)

    def wait_until_asked(self):
        deadline = time.monotonic() + 30
        while not self.held:
            assert time.monotonic() < deadline, "The page asked for no example."
            self.page.wait_for_timeout(20)

    def deliver(self):
        self.wait_until_asked()
        self.page.evaluate("window.arrived = false")
        self.held.pop().continue_()
        self.page.wait_for_function("() => window.arrived")


@pytest.mark.parametrize("typed_first", ["", "bl"])
def test_the_opening_example_leaves_a_form_in_use_alone(server, page, typed_first):
    examples = LateExamples(page)
    page.goto(server.address)
    examples.wait_until_asked()
    page.focus("[name=question]")
    page.keyboard.type(typed_first)
    examples.deliver()
    page.keyboard.type("blue".removeprefix(typed_first))
    assert page.input_value("[name=question]") == "blue"
    assert page.input_value("[name=context]") == ""


def test_text_typed_while_a_chosen_example_is_on_its_way_is_kept(server, page, planted):
    examples = LateExamples(page)
    page.goto(server.address)
    examples.deliver()
    page.click("text=Start from an example")
    page.locator(".starts button").nth(2).click()
    page.fill("[name=context]", "my own passage")
    examples.deliver()
    assert page.input_value("[name=context]") == "my own passage"
    expect(page, ".stage").to_have_text("converged")
    assert page.inner_text(".passage") == planted.run[0].context
    # A cursor alone does not take back the choice of an example.
    page.locator(".starts button").nth(2).click()
    page.focus("[name=question]")
    examples.deliver()
    assert page.input_value("[name=context]") == planted.run[2].context


def test_two_tabs_do_not_mix_and_a_newer_question_wins(server, page):
    other = page.context.new_page()
    for each in (page, other):
        each.goto(server.address)
        expect(each, ".stage").to_have_text("converged")
    page.fill("[name=context]", LONG["context"])
    page.click(".ask")
    expect(page, ".status").to_contain_text("Reading the passage: window")
    ask(page, f"red {HOSTILE}", f"{HOSTILE} {PASSAGE}")
    ask(other, "blue")
    page.click(".passage .word >> text=apple")
    expect(page, ".word.out").to_have_text("apple")
    expect(page, ".knocked").to_contain_text("the answer is now")
    assert (
        page.inner_text(".passage") == f"{HOSTILE} {PASSAGE}" and page.locator("img").count() == 0
    )
    assert other.is_hidden(".knocked") and other.inner_text(".passage") == PASSAGE
    other.fill("[name=context]", " ")
    other.click(".ask")
    expect(other, ".error").to_have_text("The passage is empty.")
    assert other.input_value("[name=question]") == "blue"


def test_the_report_sends_an_example_to_the_live_view(server, page, planted):
    page.goto(server.address)
    page.click("text=The run's report")
    page.locator(".examples button").nth(2).click()
    page.click(".to-live-view")
    expect(page, "[name=context]").to_have_value(planted.run[2].context)
    expect(page, ".viewer .question").to_have_text(planted.run[2].question)


def test_an_older_run_of_another_model_and_ctrl_c_in_the_midst_of_work(page, model, tmp_path):
    old = shutil.copytree(
        Path(__file__).parents[1] / "promises" / "format-1" / "run", tmp_path / "run"
    )
    with serving(old, "--model", model) as started:
        assert b"to-live-view" in call(started, "/report").read()
        page.goto(started.address)
        expect(page, ".caution").to_contain_text("made with another model")
        expect(page, ".passage").to_be_visible()
        page.fill("[name=context]", LONG["context"])
        page.click(".ask")
        expect(page, ".status").to_contain_text("Reading the passage: window")
        started.process.send_signal(signal.SIGINT)
        assert started.process.wait(60) == 0 and "Traceback" not in started.process.stderr.read()
    expect(page, ".error").to_contain_text("The server has gone away")
    assert page.input_value("[name=context]") == LONG["context"]
