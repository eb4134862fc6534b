"""`public_surface.txt` lists what programs may rely on. Lines may be added, and never changed."""

import inspect
import re
from collections import defaultdict
from dataclasses import fields
from pathlib import Path

import pytest
import typer

import layerscope
from layerscope.cli import app
from layerscope.config import recipe as settings
from layerscope.config.analysis import Analysis
from layerscope.config.keywords import GROUPS, AnalysisKeywords
from layerscope.config.options import is_repeatable
from layerscope.web.app import Site
from layerscope.web.requests import KnockedOut, Request

PINNED = Path(__file__).with_name("public_surface.txt")


def parameters(name, function):
    yield name
    settings = set(inspect.signature(function).parameters)
    settings -= set(inspect.signature(inspect.unwrap(function)).parameters)
    listed = [
        each for each in inspect.signature(function).parameters.values() if each.name != "self"
    ]
    for place, each in enumerate(listed):
        where = "keyword" if each.kind is each.KEYWORD_ONLY else f"argument {place}"
        if each.name in settings:
            yield f"{name}: keyword {each.name}"
        default = "" if each.default is each.empty else f" = {each.default!r}"
        yield f"{name}: {where} {each.name}{default}"


def members(kind, names):
    protocols = {"__iter__", "__len__", "__contains__", "__getitem__", "_repr_html_"}
    for member in names:
        if member in protocols or not member.startswith("_"):
            name, found = f"{kind.__name__}.{member}", getattr(kind, member, None)
            yield from parameters(name, found) if callable(found) else [name]


def python_surface(run):
    attributes = {type(value): vars(value) for value in (run, run[0])}
    for name in layerscope.__all__:
        value = getattr(layerscope, name)
        if not inspect.isclass(value):
            yield from parameters(name, value)
            continue
        yield name
        own = [*vars(value), *getattr(value, "__annotations__", ()), *attributes.get(value, ())]
        yield from members(value, own)
    yield from parameters("Explainer", layerscope.Explainer.__init__)
    yield from (f"Explanation.answer.{name}" for name in run[0].to_dict()["answer"])


def command_line_surface():
    for name, command in typer.main.get_command(app).commands.items():
        for each in command.params:
            default = "" if each.default is None else f" = {each.default}"
            usage = each.get_help_record(typer.Context(command))[0]
            choices = re.findall(r"[\w-]+(?=\|)|(?<=\|)[\w-]+", usage)
            for spelling in each.opts + each.secondary_opts:
                start = f"layerscope {name} {spelling}"
                yield start + (" (required)" if each.required else default)
                yield from (f"{start} {choice}" for choice in choices)


def recipes():
    """What each recipe's name stands for, by keyword."""
    for name in settings.RECIPES:
        chosen = vars(settings.named_recipe(name, {}))
        yield from (f"recipe {name}: {keyword} = {value!r}" for keyword, value in chosen.items())


def routes():
    for route in Site(None, None, defaultdict(int), [], None).routes():
        yield from (f"{method} {route.path}" for method in route.methods - {"HEAD"})
    for body in (Request, KnockedOut):
        yield from (f"{body.__name__} field {name}" for name in body.__struct_fields__)


def surface(run):
    return {*python_surface(run), *command_line_surface(), *recipes(), *routes()}


def test_the_public_surface_is_the_pinned_one():
    now = surface(layerscope.open_run(Path(__file__).parent / "format-1" / "run"))
    pinned = set(PINNED.read_text().splitlines())
    assert sorted(pinned - now) == [], "Released programs rely on these."
    assert sorted(now - pinned) == [], f"If these are meant to last, add them to {PINNED.name}."


@pytest.mark.parametrize("group", GROUPS)
def test_the_keywords_that_editors_see_are_the_settings(group):
    typed = (AnalysisKeywords if group is Analysis else GROUPS[group]).__annotations__
    assert typed.keys() == {spec.name for spec in fields(group)}
    for spec in fields(group):
        if not is_repeatable(spec) and spec.name not in ("labels", "note"):
            assert typed[spec.name] | None == spec.type | None


def test_every_flag_is_a_keyword_with_the_same_default():
    of_printing = {"as_json", "html", "context_file", "show"}
    for name, command in typer.main.get_command(app).commands.items():
        function = layerscope.Run.report if name == "report" else getattr(layerscope, name)
        keywords = inspect.signature(function).parameters
        for each in command.params:
            if each.name not in of_printing and (name, each.name) != ("report", "run"):
                default = keywords[each.name].default
                assert each.default is None or str(each.default) == str(default)
