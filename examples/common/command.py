"""Turns an example's settings, a dataclass, into a command line."""

import inspect
import math
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

from examples.common import folder
from examples.common.errors import ExampleError
from examples.common.run import Options, Run


def _positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise typer.BadParameter(f"expected a positive number, got {value}")
    return value


SEED = typer.Option(min=0, max=2**32 - 1, help="Fixes the weights and the training data.")
BATCH_SIZE = typer.Option(min=1, help="Sequences per step, over all processes.")
LEARNING_RATE = typer.Option(callback=_positive, help="The peak learning rate.")
Seed = Annotated[int, SEED]


def data_option(help: str, *, otherwise: str) -> Any:
    return typer.Option(
        exists=True, file_okay=False, resolve_path=True, help=help, show_default=otherwise
    )


def command(example: str, settings_class: type, main: Callable[[Any, Run], None]) -> typer.Typer:
    """Give `main(settings, run)` a flag for each field of `settings_class` and of `Options`.

    A reopened run takes its settings from its folder. Only a field declared with
    `compare=False`, which training does not depend on, may then be given another value.
    """

    def start(context: typer.Context, **flags: Any) -> None:
        try:
            options = Options(**{field.name: flags.pop(field.name) for field in fields(Options)})
            if options.reopens:
                out = options.out or folder.latest_folder(example)
                options = replace(options, out=out)
                typed = {name: flags[name] for name in flags if _was_typed(context, name)}
                flags = _saved_settings(context, example, settings_class, out, typed)
            settings = settings_class(**flags)
            run = Run(example, asdict(settings), options)
            torch.manual_seed(settings.seed)
            with run.process_group():
                main(settings, run)
        except (ExampleError, OSError) as error:
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(1) from error

    parameters = [
        inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context),
        *(
            inspect.Parameter(
                field.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=field.default,
                annotation=field.type,
            )
            for field in (*fields(settings_class), *fields(Options))
        ),
    ]
    start.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    start.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command(help=main.__doc__)(start)
    return app


def _was_typed(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"


def _parse_as_flag(context: typer.Context, name: str, value: Any) -> Any:
    """Hold a value from a file, which may have been edited, to the rules of its flag."""
    (flag,) = (flag for flag in context.command.params if flag.name == name)
    if flag.multiple:
        values = value if isinstance(value, list) else [value]
        return list(flag.process_value(context, [str(x) for x in values]))
    return flag.process_value(context, str(value))


def _saved_settings(
    context: typer.Context, example: str, settings_class: type, out: Path, typed: dict[str, Any]
) -> dict[str, Any]:
    saved = folder.read_settings(out)
    if (owner := saved.pop("example")) != example:
        raise ExampleError(f"{out} holds a run of {owner}, not of {example}.")
    if odd := sorted(saved.keys() ^ {field.name for field in fields(settings_class)}):
        problem = "has the unknown setting" if odd[0] in saved else "lacks the setting"
        raise ExampleError(f"{out / folder.SETTINGS} {problem} {odd[0]!r}.")
    for field in fields(settings_class):
        name = field.name
        # The data may have moved, which its own reader explains if --data is not given again.
        if name != "data" and (saved[name], field.default) != (None, None):
            try:
                saved[name] = _parse_as_flag(context, name, saved[name])
            except typer.BadParameter as error:
                raise ExampleError(f"{out / folder.SETTINGS}: {name}: {error.message}") from error
        if field.compare and name in typed and typed[name] != saved[name]:
            raise ExampleError(
                f"The run in {out} has --{name.replace('_', '-')} {saved[name]}, not "
                f"{typed[name]}. Leave the flag out, or start a new run."
            )
    return saved | typed
