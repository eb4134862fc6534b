"""The command line. Commands import their work late, so that --help is instant."""

import atexit
import gc
import logging
import os
import sys

import typer

from layerscope.analysis.results.wording import printable
from layerscope.cli import data_commands, study_commands, training_commands
from layerscope.cli.flags import GroupedHelp
from layerscope.errors import LayerscopeError

_OBJECTS_BETWEEN_COLLECTIONS = 50_000

app = typer.Typer(
    help="What each layer of an extractive question-answering transformer does.",
    no_args_is_help=True,
    add_completion=False,
    # Drawing the help with rich would double its time.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    study_commands.study,
    study_commands.trace,
    study_commands.explain,
    study_commands.serve,
    study_commands.check,
    study_commands.report,
    study_commands.compare,
    study_commands.export,
    data_commands.predict,
    data_commands.convert,
    training_commands.train,
    training_commands.prune,
):
    app.command(cls=GroupedHelp, short_help=command.__doc__)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        import layerscope

        print(f"layerscope {layerscope.__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, help="Print the version."
    ),
) -> None:
    logger = logging.getLogger("layerscope")
    logger.handlers, logger.propagate = [_StandardError()], False
    logger.setLevel(logging.INFO)
    # Its retries and hints would bury the one message that we give.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress bar replaces the stream while it shows.
        print(printable(record.getMessage()), file=sys.stderr, flush=True)


def main() -> None:
    # Importing torch and transformers makes many lasting objects, which need no collecting.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="layerscope")
    except (LayerscopeError, OSError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(1)
    except MemoryError:
        print("Error: Out of memory. Try less data, or smaller sizes.", file=sys.stderr)
        sys.exit(1)
