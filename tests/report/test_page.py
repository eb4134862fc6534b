import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import layerscope
import planted
import tiny
from layerscope.analysis.papers.published import all_published

playwright = pytest.importorskip("playwright.sync_api")

TIPS = "all => all.map(each => each.dataset.tip)"
HOSTILE = '</script><img src=x onerror="document.title=1"><!-- {{7*7}} 😀'


@pytest.fixture
def visit(browser):
    """Opens a file, and fails the test on any console error or network request."""
    page, faults = browser.new_page(), []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))

    def open_file(path, fragment=""):
        page.goto(path.as_uri() + fragment)
        return page

    yield open_file
    page.close()
    assert faults == []


def hovered(page, locator):
    locator.hover()
    return page.inner_text("#tip")


def test_findings_and_verdicts_are_the_summarys(visit, full_run):
    page, summary = visit(full_run.path / "report.html"), full_run.summary
    assert "all 96 layer integrals are within" in page.inner_text("#found")
    for claim in summary["claims"]:
        assert page.inner_text(f"#claim-{claim['claim']} .verdict") == claim["verdict"]
    share = summary["semantic"]["query"]["mean"][2]
    assert (
        page.locator("#table-semantic tbody tr")
        .nth(2)
        .locator("td")
        .nth(3)
        .text_content()
        .startswith(f"{share:.1f} [")
    )
    assert (
        page.locator(f'[data-chart=semantic] [data-tip^="query, layer 2: {share:.1f} ["]').count()
        == 1
    )


def test_the_heatmaps_switches_show_the_runs_values(visit, full_run):
    page, summary = visit(full_run.path / "report.html"), full_run.summary
    cell = page.locator('.maps [data-cell="1,3"]')
    assert f"{summary['divergence']['full']['mean'][1][3]:.3f} [" in hovered(page, cell.first)
    page.select_option("[name=variant]", "removed")
    page.select_option("[name=k]", "5")
    assert f"{summary['divergence']['top5_removed']['mean'][1][3]:.3f} [" in hovered(
        page, cell.first
    )
    page.select_option("#divergence [name=type]", "who")
    who = summary["divergence_by_question_type"]["who"]["top5_removed"]["mean"][1][3]
    assert f"{who:.3f} [" in hovered(page, cell.first)
    assert page.locator("[data-published]:visible").count() == 0
    page.check("#divergence .show-published")
    assert "Published, BERT-base on SQuAD" in page.inner_text("#divergence .maps")
    theirs = all_published()["squad"]["divergence"]["top5_removed"][1][3]
    assert f"{theirs:.3f} bits" in hovered(page, cell.last)
    assert page.locator("[data-chart=semantic] .line.published:visible").count() == 3


def test_the_explorer_searches_steps_and_links(visit, full_run):
    page = visit(full_run.path / "report.html")
    page.check("[name=quantifier]")
    assert page.inner_text(".matches") == "6 of 24"
    page.fill("[type=search]", "FERRY")
    page.click(".examples button")
    explanation = full_run["sample-06"]
    assert page.inner_text(".passage") == explanation.context
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    assert page.inner_text(".layer-number") == "2"
    tips = page.eval_on_selector_all(".viewer p .word[data-tip]", TIPS)
    shown = [float(tip.rsplit(": ", 1)[1].split(",")[0].replace("−", "-")) for tip in tips]
    special = [values[2] for _, values in explanation._view.evidence[1]]
    np.testing.assert_allclose(shown, [*explanation.word_evidence[2], *special], atol=6e-5)
    assert explanation.answers_by_layer[2].text in page.inner_text(".reads")
    assert page.locator(".candidates bdi").all_inner_texts() == [
        each.text for each in explanation.candidates
    ]
    page.click("[data-measure=importance]")
    tips = page.eval_on_selector_all(".viewer p .word[data-tip]", TIPS)
    shown = [float(tip.rsplit(": ", 1)[1].split("%")[0]) for tip in tips]
    np.testing.assert_allclose(shown, 100 * explanation.word_importance[2], atol=0.052)
    assert "ferry" in page.locator(".passage .query, .passage .answer").all_inner_texts()
    assert page.locator(".passage .top").count() == 5

    page.goto(link := page.url)
    page.reload()
    assert link.endswith("example=sample-06&layer=2&show=importance&search=FERRY&quantifier=true")
    assert (page.inner_text(".question"), page.input_value("[type=range]")) == (
        explanation.question,
        "2",
    )
    page.fill("[type=search]", "")
    page.uncheck("[name=quantifier]")
    page.select_option("[name=outcome]", "wrong")
    page.select_option("#explorer [name=type]", "why")
    assert page.inner_text(".matches") == "2 of 24"


def test_the_projection_follows_the_layer_and_the_method(visit, full_run):
    page, seen = visit(full_run.path / "report.html"), set()
    assert page.locator(".projection [data-tip]").count() == len(full_run[0].tokens)
    for layer, method in (("0", "tsne"), ("3", "tsne"), ("3", "pca")):
        page.fill("[type=range]", layer)
        page.select_option("[name=method]", method)
        seen.add(page.inner_html(".projection"))
    assert len(seen) == 3


def test_the_page_fits_a_phone(visit, full_run):
    page = visit(full_run.path / "report.html")
    page.set_viewport_size({"width": 360, "height": 700})
    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_markup_stays_text(visit, study, tmp_path):
    run = study([{"id": HOSTILE, "question": HOSTILE, "context": HOSTILE, "answer": "<img"}])
    (tmp_path / "one.html").write_text(run[0].to_html())
    for path in (run.path / "report.html", tmp_path / "one.html"):
        page = visit(path)
        assert page.inner_text(".passage") == page.inner_text(".question") == HOSTILE
        assert page.locator("img").count() == 0


def test_the_explorer_says_when_it_shows_only_some(visit, tmp_path):
    made = [planted.measurement(i, "Who ?", f"Ada {i}", "Ada", np.ones((2, 2))) for i in range(160)]
    planted.store(tmp_path, made)
    page = visit(layerscope.open_run(tmp_path).report(explorer_examples=150, figures=False))
    assert "150 of the 160" in page.inner_text("#explorer-limit")
    page.click(".more")
    assert page.locator(".examples [data-id]").count() == 150


def test_runs_and_explanations_display_in_a_notebook(visit, full_run, tmp_path):
    (tmp_path / "cells.html").write_text(
        '<meta charset="utf-8">' + full_run._repr_html_() + full_run[1]._repr_html_()
    )
    page = visit(tmp_path / "cells.html")
    run, explanation = (page.frame_locator("iframe").nth(i) for i in range(2))
    run.locator("[type=range]").fill("3")
    assert run.locator(".layer-number").inner_text() == "3"
    assert explanation.locator(".passage").inner_text() == full_run[1].context


@pytest.mark.drawn
def test_the_comparison_page(visit, full_run, cli, tmp_path):
    deep, quick = tiny.save(tmp_path / "deep", blocks=5), {"figures": False, "projection": "none"}
    other = layerscope.study(model=deep, n=6, **quick)
    assert cli("compare", full_run.path, other.path, "--no-figures").code == 0
    page = visit(tmp_path / "comparison" / "report.html")
    assert page.locator(".maps figcaption").all_inner_texts() == ["full", "run"]
    assert page.locator("[data-chart=answer] .line").count() == 2


@pytest.mark.drawn
def test_the_checks_and_the_roles_are_shown(visit, tmp_path):
    stored = Path(__file__).parents[1] / "promises" / "format-1" / "run"
    run = layerscope.open_run(shutil.copytree(stored, tmp_path / "run"))
    page = visit(run.report(figures=False, projection="none"))
    distance = run.summary["checks"]["convergence"]["statistic"]["mean"][1]
    row = page.locator("#check-verdicts tbody tr").nth(1)
    assert f"inconclusive {distance:.3f}" in row.inner_text()
    assert page.locator("#checks figure svg").count() == 9
    assert page.locator("#pruning figure svg").count() == 2
    page.set_viewport_size({"width": 380, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 380")


def test_two_viewers_and_two_heatmaps_on_one_page_keep_to_themselves(visit, full_run, tmp_path):
    text = (full_run.path / "report.html").read_text()
    doubled = re.sub(r"<div data-component=.*?</script></div>", lambda found: 2 * found[0], text)
    (tmp_path / "doubled.html").write_text(doubled)
    page = visit(tmp_path / "doubled.html")
    page.locator(".examples").last.locator("button").nth(3).click()
    page.keyboard.press("ArrowRight")
    assert page.locator(".layer-number").all_inner_texts() == ["0", "1"]
    assert page.locator(".passage").all_inner_texts() == [full_run[0].context, full_run[3].context]
    page.locator("[name=variant]").last.select_option("removed")
    first, second = (page.locator(".maps").nth(i).inner_html() for i in range(2))
    assert first != second


def test_a_curves_tooltip_lies_on_its_marker(visit, full_run):
    chart = visit(full_run.path / "report.html").locator("[data-chart=gap]")
    boxes = [chart.locator(each).nth(2).bounding_box() for each in (".line use", "[data-tip]")]
    marker, tip = ([b["x"] + b["width"] / 2, b["y"] + b["height"] / 2] for b in boxes)
    assert tip == pytest.approx(marker, abs=1)


def view(page):
    """What the controls say, and what is drawn."""
    controls = "all => all.map(each => each.type == 'checkbox' ? each.checked : each.value)"
    drawn = [page.inner_html(each) for each in (".maps", ".passage", ".examples")]
    return page.eval_on_selector_all("main input:visible, main select:visible", controls), drawn


def test_back_reload_and_a_pasted_link_all_show_the_view(visit, full_run):
    page = visit(full_run.path / "report.html")
    views = [view(page)]
    for step in (
        lambda: page.select_option("[name=variant]", "removed"),
        lambda: page.check("#divergence .show-published"),
        lambda: page.select_option("#explorer [name=type]", "who"),
        lambda: page.locator(".examples button").nth(1).click(),
        lambda: page.locator("[type=search]").press_sequentially("the"),
    ):
        step()
        views.append(view(page))
    link = page.url
    page.goto("data:text/html,elsewhere")
    for expected in reversed(views):
        page.go_back()
        assert view(page) == expected
    page.goto(link)
    assert view(page) == views[-1]
    page.reload()
    assert view(page) == views[-1] != views[0]


def test_a_link_of_the_first_release_still_opens_and_a_link_is_copied(visit, full_run):
    page = visit(full_run.path / "report.html", "#example=sample-06&layer=2")
    assert page.inner_text(".passage") == full_run["sample-06"].context
    assert abs(page.locator("#explorer").bounding_box()["y"]) < 100
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.click("button.copy")
    playwright.expect(page.locator("button.copy")).to_have_text("Copied")
    assert "example=sample-06&layer=2" in page.evaluate("navigator.clipboard.readText()")


def test_keys_act_only_where_the_focus_is(visit, full_run):
    page = visit(full_run.path / "report.html")
    page.keyboard.press("ArrowRight")
    for place, key in (
        (".viewer .scroll[tabindex]", "ArrowRight"),
        (".viewer", "Shift+ArrowRight"),
    ):
        page.focus(place)
        page.keyboard.press(key)
    assert page.inner_text(".layer-number") == "0"
    page.keyboard.press("ArrowRight")
    assert page.inner_text(".layer-number") == "1"
    page.keyboard.press("Tab")
    page.focus("#found dfn >> text=gap")
    assert "How far the scores miss" in page.inner_text("#tip")


def test_the_tooltip_follows_the_layer(visit, full_run):
    page = visit(full_run.path / "report.html")
    page.focus(".viewer")
    before = hovered(page, word := page.locator(".passage .word").nth(2))
    page.keyboard.press("ArrowRight")
    playwright.expect(page.locator("#tip")).to_have_text(word.get_attribute("data-tip"))
    assert page.inner_text("#tip") != before


def test_a_search_ignores_the_shape_of_quotes_and_says_when_nothing_is_found(visit, study):
    page = visit(study([{"question": "Who?", "context": "Ada's café."}]).path / "report.html")
    page.fill("[type=search]", "ADA’S cafe")
    assert page.inner_text(".matches") == "1 of 1"
    page.fill("[type=search]", "zebra")
    assert page.is_visible(".nothing") and not page.is_visible(".passage")


def test_every_figure_and_table_has_its_download(visit, full_run):
    page = visit(full_run.path / "report.html")
    assert page.locator("figure:not(:has(.downloads)), details:not(:has(.downloads))").count() == 0
    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")

    def saved(selector):
        with page.expect_download() as started:
            page.locator(selector).first.click()
        return Path(started.value.path()).read_bytes()

    for name in ("semantic.csv", "semantic.tex"):
        assert saved(f'[data-save="{name}"]') == (full_run.path / "tables" / name).read_bytes()
    assert len(saved(".all-words").splitlines()) == 1 + len(full_run[0].words)
    for selector in ('[data-save="semantic"]', ".maps .link"):
        assert ElementTree.fromstring(saved(selector)).tag == "{http://www.w3.org/2000/svg}svg"


def test_the_dark_theme_reaches_the_text_and_the_charts(visit, full_run):
    page = visit(full_run.path / "report.html")
    page.emulate_media(color_scheme="dark")

    def brightness(selector, part):
        colour = page.eval_on_selector(selector, f"each => getComputedStyle(each).{part}")
        return np.mean([int(each) for each in re.findall(r"\d+", colour)[:3]])

    assert brightness("body", "backgroundColor") < 50 > brightness("[data-chart] path", "fill")
    assert brightness(".word", "color") > 200 < brightness("[data-chart] text", "fill")


def test_a_long_passage_has_its_map_and_a_contrast_both_windows(visit, model, tmp_path):
    passage = " ".join(each.context for each in tiny.EXAMPLES[:4])
    asked = {"span": "granite", "versus": "Danube", "window": 48, "overlap": 8, "recipe": "preview"}
    found = layerscope.explain("Who?", passage, model, **asked)
    (tmp_path / "one.html").write_text(found.to_html())
    page = visit(tmp_path / "one.html")
    assert page.locator(".document b").count() == found.windows
    assert found.answer.text in page.get_attribute(".document .best", "data-tip")
    assert page.locator(".rival-part .passage .rival").all_inner_texts() == ["Danube"]
    assert "for “Danube”" in page.inner_text(".legend")


def test_a_report_to_send_filters_by_any_column_and_shows_a_pair(visit, study, tmp_path):
    rows = [
        row | {"id": row["id"] + twin, "context": row["context"] + twin, HOSTILE: f"{HOSTILE}{i}"}
        for i, row in enumerate(tiny.records(3))
        for twin in ("", " Sea.")
    ]
    (tmp_path / "note.txt").write_text(f"{HOSTILE}\n\nSecond.")
    asked = {"title": HOSTILE, "note": tmp_path / "note.txt", "pin": "sample-03", "by": HOSTILE}
    run = study(rows, pair_by=r"id:sample-\d+", classes={HOSTILE[:13]: "@added"}, **asked)
    page = visit(run.path / "report.html")
    assert page.locator("h1, .own-note").all_inner_texts() == [HOSTILE, HOSTILE, "Second."]
    assert page.locator(".passage").all_inner_texts() == [rows[4]["context"], rows[5]["context"]]
    assert page.locator(".passage .classed").all_inner_texts() == ["Sea", "."]
    page.locator("[type=range]").last.fill("2")
    assert page.locator(".layer-number").all_inner_texts() == ["2", "2"]
    page.select_option("[name=column]", HOSTILE)
    page.select_option("[name=value]", f"{HOSTILE}1")
    page.select_option("[name=beside]", label="nothing")
    page.reload()
    assert page.inner_text(".matches") == "2 of 6"
    assert page.locator(".passage").all_inner_texts() == [rows[2]["context"]]
    page.click(".pinned a")
    playwright.expect(page.locator(".passage").first).to_have_text(rows[4]["context"])
    assert page.locator("img").count() == 0
