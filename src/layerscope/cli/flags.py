"""A command's flags and its help, made from the fields of its `Call`."""

from collections.abc import Callable
from dataclasses import MISSING, Field, fields
from typing import Any, Literal, get_args, get_origin

import click

from layerscope.config.calls import Call, group_of
from layerscope.config.options import flag, is_repeatable, value_type
from layerscope.config.recipe import Recipe


class Command(click.Command):
    """`run` is called with only the settings that the user gave, as keywords."""

    def __init__(self, call: type[Call], run: Callable[..., None]) -> None:
        self._call, self._run = call, run
        specs = [each for each in fields(call) if each.metadata["given_as"] != "keyword only"]
        common = call.common.split()
        # The common settings come first, in the order in which the call names them.
        specs.sort(key=lambda spec: common.index(spec.name) if spec.name in common else len(common))
        self._specs = specs
        parameters = [_parameter(call, spec) for spec in specs]
        parameters.append(
            click.Option(
                ["--help-all"],
                is_flag=True,
                is_eager=True,
                expose_value=False,
                callback=_print_all_help,
            )
        )
        super().__init__(run.__name__, params=parameters, help=run.__doc__, short_help=run.__doc__)

    def invoke(self, ctx: click.Context) -> None:
        typed = click.core.ParameterSource.COMMANDLINE
        self._run(**{k: v for k, v in ctx.params.items() if ctx.get_parameter_source(k) is typed})

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if self._call.examples:
            with formatter.section("Examples"):
                for example in self._call.examples:
                    formatter.write(f"  layerscope {example}\n")
        common = [] if ctx.meta.get("all_help") else self._call.common.split()
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for spec, parameter in zip(self._specs, self.params, strict=False):
            if isinstance(parameter, click.Argument):
                sections["Arguments"].append((spec.name.upper(), spec.metadata["help"]))
            elif (spec.name in common or not common) and (record := parameter.get_help_record(ctx)):
                heading = "Options" if common else str(group_of(self._call, spec.name).__doc__)
                sections.setdefault(heading, []).append(record)
        if common:
            sections["Options"].append(("--help-all", "Show every option."))
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


def _print_all_help(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        ctx.meta["all_help"] = True
        click.echo(ctx.get_help())
        ctx.exit()


def _parameter(call: type[Call], spec: Field[Any]) -> click.Parameter:
    kind, name, required = value_type(spec), flag(spec.name), spec.default is MISSING
    if spec.metadata["given_as"] == "argument":
        return click.Argument(
            [spec.name], required=required, nargs=-1 if is_repeatable(spec) else 1
        )
    if kind is bool:
        switch = name if spec.default is False else f"{name}/--no-{name[2:]}"
        return click.Option([switch, spec.name], is_flag=True, help=spec.metadata["help"])
    return click.Option(
        [name, spec.name],
        type=click.Choice(get_args(kind)) if get_origin(kind) is Literal else kind,
        multiple=is_repeatable(spec),
        required=required,
        help=_help(spec, shows_default=group_of(call, spec.name) is not Recipe),
    )


def _help(spec: Field[Any], *, shows_default: bool) -> str:
    sentences: list[str] = [spec.metadata["help"]]
    if shows_default and spec.default not in (None, (), MISSING):
        values: Any = spec.default if is_repeatable(spec) else [spec.default]
        sentences.append(f"Default: {' '.join(map(str, values))}.")
    if (most := spec.metadata["most"]) is not None:
        sentences.append(f"At most {most:,}.")
    return " ".join(sentences)
