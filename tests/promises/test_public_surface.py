"""The names that the last release's manual shows, as `public_surface.txt` lists them, still exist.

A name leaves that file only with an upgrade step in CHANGELOG.md. The live page's routes are
called by the tests of the server.
"""

import ast
import inspect
from operator import attrgetter
from pathlib import Path

import pytest

import layerscope
from layerscope.cli import app
from layerscope.config.recipe import RECIPES

LINES = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
NAMES = dict(line.split(": ") for line in LINES if "(" not in line)
CALLS = [line for line in LINES if "(" in line]


def names_of(owner):
    if owner == "recipes":
        return set(RECIPES)
    if owner.startswith("layerscope "):
        parameters = app.commands[owner.split()[1]].params
        return {spelling for each in parameters for spelling in each.opts + each.secondary_opts}
    run = layerscope.open_run(Path(__file__).parent / "release-0.2.0" / "run")
    instances = {"Run": run, "Explanation": run[0], "Answer": run[0].answer}
    found = instances.get(owner, getattr(layerscope, owner))
    return {*dir(found), *getattr(found, "__dataclass_fields__", ())}


@pytest.mark.parametrize("owner", NAMES)
def test_its_names_are_still_there(owner):
    assert set(NAMES[owner].split()) - names_of(owner) == set()


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.split("(")[0])
def test_a_function_still_takes_its_arguments_with_their_defaults(call):
    name, _, rest = call.partition("(")
    pinned = ast.parse(f"def f({rest}: ...").body[0].args
    now = dict(inspect.signature(attrgetter(name)(layerscope)).parameters)
    now.pop("self", None)
    positional = [each.name for each in now.values() if each.kind is each.POSITIONAL_OR_KEYWORD]
    assert positional[: len(pinned.args)] == [each.arg for each in pinned.args]
    defaults = [
        *zip(pinned.args[::-1], pinned.defaults[::-1], strict=False),
        *zip(pinned.kwonlyargs, pinned.kw_defaults, strict=True),
    ]
    for argument, default in defaults:
        expected = ast.literal_eval(default) if default else inspect.Parameter.empty
        assert now[argument.arg].default == expected
