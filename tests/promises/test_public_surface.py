"""`public_surface.txt` lists what programs may rely on. Lines may be added, and never changed."""

import inspect
import re
from dataclasses import fields
from pathlib import Path

import pytest
import typer

import layerscope
from layerscope import settings
from layerscope.cli import app
from layerscope.options import Options

PINNED = Path(__file__).with_name("public_surface.txt")


def parameters(name, function):
    yield name
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name != "self" and each.kind is not each.VAR_KEYWORD:
            where = "keyword" if each.kind is each.KEYWORD_ONLY else f"argument {place}"
            default = "" if each.default is each.empty else f" = {each.default!r}"
            yield f"{name}: {where} {each.name}{default}"


def options(name, call):
    """The keywords that a function names when it refuses an unknown one."""
    with pytest.raises(layerscope.LayerscopeError, match="Known: ") as refusal:
        call(zzzz=1)
    known = str(refusal.value).split("Known: ")[1].rstrip(".").split(", ")
    return [f"{name}: keyword {each}" for each in known]


def python_surface(run):
    for name in layerscope.__all__:
        value = getattr(layerscope, name)
        yield from [name] if inspect.isclass(value) else parameters(name, value)
    for value in (run, run[0]):
        protocols = {"__iter__", "__len__", "__contains__", "__getitem__", "_repr_html_"}
        for member in dir(value):
            if member in protocols or not member.startswith("_"):
                name, found = f"{type(value).__name__}.{member}", getattr(value, member)
                yield from parameters(name, found) if callable(found) else [name]
    yield from (f"Explanation.answer.{name}" for name in run[0].to_dict()["answer"])
    yield from options("study", layerscope.study)
    yield from options("explain", lambda **given: layerscope.explain("q", "c", **given))
    yield from options("Run.report", run.report)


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


def defaults():
    for group in Options.__subclasses__():
        yield from (f"default of {group.__name__}: {f.name} = {f.default!r}" for f in fields(group))
    yield from (f"recipe {name}: {changes}" for name, changes in settings.RECIPES.items())


def surface(run):
    return {*python_surface(run), *command_line_surface(), *defaults()}


def test_the_public_surface_is_the_pinned_one():
    now = surface(layerscope.open_run(Path(__file__).parent / "format-1" / "run"))
    pinned = set(PINNED.read_text().splitlines())
    assert sorted(pinned - now) == [], "Released programs rely on these."
    assert sorted(now - pinned) == [], f"If these are meant to last, add them to {PINNED.name}."
