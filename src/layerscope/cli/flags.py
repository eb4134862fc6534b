"""Command-line flags made from the groups of settings, so that each is declared once."""

import inspect
from collections.abc import Callable
from dataclasses import Field
from typing import Annotated, Any, Literal, TypeVar, get_origin

import typer
from typer.core import TyperCommand

from layerscope.config.keywords import settings_of
from layerscope.config.options import Options, flag, is_repeatable, value_type
from layerscope.config.recipe import RECIPES, Recipe

Command = TypeVar("Command", bound=Callable[..., None])

Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A JSON, CSV, TSV, Excel, Parquet or Arrow file, or squad, squad_v2 or duorc.",
    ),
]
Model = Annotated[str, typer.Option(help="A name on the Hugging Face hub, or a folder.")]
RecipeName = Annotated[str, typer.Option("--recipe", help=f"One of {', '.join(RECIPES)}.")]
Tokenizer = Annotated[
    str | None, typer.Option(help="A name or folder with the tokenizer, if it is not the model's.")
]
Revision = Annotated[
    str | None, typer.Option(help="The model's branch, tag or commit on the hub. Default: main.")
]
Seed = Annotated[int, typer.Option(min=0, help="Seed of the sample.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class GroupedHelp(TyperCommand):
    """Plain help, with a section for each group of settings."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            title = getattr(parameter, "rich_help_panel", None) or usual
            if record := parameter.get_help_record(ctx):
                sections.setdefault(title, []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


def with_flags(keywords: Any) -> Callable[[Command], Command]:
    """Give a command that takes **options a flag for each keyword, which is None if not given."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        added = [_parameter(group, spec) for group, spec in settings_of(keywords)]
        command.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in own + added}
        return command

    return decorate


def _parameter(group: type[Options], spec: Field[Any]) -> inspect.Parameter:
    kind, name, default = value_type(spec), flag(spec.name), spec.default
    if is_repeatable(spec):
        kind = list[str if get_origin(kind) is Literal else kind]  # type: ignore[misc]
        default = " ".join(map(str, default))  # type: ignore[arg-type]
    elif kind is bool and default is not False:
        name = f"{name}/--no-{name[2:]}"
    help = spec.metadata["help"]
    if group is not Recipe and kind is not bool and default not in (None, ""):
        help += f" Default: {default}."
    if (most := spec.metadata["most"]) is not None:
        help += f" At most {most:,}."
    option = typer.Option(name, help=help, show_default=False, rich_help_panel=group.__doc__)
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        spec.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, [], ())}
