"""`motord init`: write a first config, from questions or options."""

import shlex
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from motord.cli.commands.commissioning import check
from motord.cli.setup.config_text import SENSOR_KEYS, SOURCE_NAMES, render_config, validate_answers
from motord.cli.setup.discovery import FoundInstrument, find_usb_instruments
from motord.cli.setup.questions import QUESTIONS, Answers, Question
from motord.text import escape_unprintable
from motord_drivers.errors import InputError

NO_ANSWER = "none"


def _add_question_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for question in reversed(QUESTIONS):
        function = click.option(question.option, help=f"{question.prompt}.")(function)
    return function


@click.command()
@click.option(
    "-c",
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    default="motord.toml",
    envvar="MOTORD_CONFIG",
    show_default=True,
    help="The file to write. It must not exist.",
)
@click.option(
    "--instrument",
    type=click.Choice(list(SOURCE_NAMES)),
    help="The type of source. By default, the one that is found on USB.",
)
@click.option("--device", help="The DAQ's serial number, or the scope's VISA address.")
@_add_question_options
@click.option("--no-input", is_flag=True, help="Ask nothing: use the options and the defaults.")
@click.option("--config-only", is_flag=True, help="Check without opening the device or broker.")
@click.pass_context
def command(
    context: click.Context,
    /,
    config_path: Path,
    instrument: str | None,
    device: str | None,
    no_input: bool,
    config_only: bool,
    **options: str | None,
) -> None:
    """Find an instrument on USB, ask about one motor, write a config, and check it.

    It asks for what no option gives. Enter takes the default or skips the question, and `none`
    rejects a default. Exits 1 if the config was written but `motord check` found a problem.
    """
    if config_path.exists(follow_symlinks=False):
        raise InputError(f"{config_path} exists: choose another file with -c")
    if not config_path.absolute().parent.is_dir():
        raise InputError(f"{config_path.parent} is not a directory")
    source_type, device = _choose_instrument(instrument, device, no_input)
    answers = _collect_answers(source_type, device, options, no_input)
    try:
        with config_path.open("x", encoding="utf-8") as file:
            file.write(render_config(source_type, device, answers))
    except OSError as error:
        raise InputError(f"{config_path}: {error.strerror}") from None
    click.echo(f"Wrote {config_path}. To start: motord run -c {shlex.quote(str(config_path))}")
    context.invoke(check.command, config_path=config_path, config_only=config_only)


def _choose_instrument(
    source_type: str | None, device: str | None, no_input: bool
) -> tuple[str, str | None]:
    """Return the source type and device, searching USB for what the options do not give."""
    if device and not device.isprintable():
        raise InputError(f"--device must be printable text, not {device[:80]!r}")
    if source_type == "simulator" and device:
        raise InputError("--device does not apply to the simulator")
    if source_type == "simulator" or (source_type and device):
        return source_type, device
    found, problems = find_usb_instruments()
    choices = [
        item
        for item in found
        if source_type in (None, item.source_type) and device in (None, item.device)
    ]
    for number, choice in enumerate(choices, 1):
        click.echo(escape_unprintable(f"Found {number}: {choice.source_type} {choice.device}"))
    if len(choices) == 1:
        return choices[0]
    if not choices:
        causes = "".join(f" ({problem})" for problem in problems)
        raise InputError(
            f"no matching instrument is on USB{causes}. Plug it in, or give --instrument with "
            "--device, or try --instrument simulator"
        )
    if no_input:
        raise InputError(f"{len(choices)} instruments are attached: choose one with --device")
    number = click.prompt("Instrument", type=click.IntRange(1, len(choices)), default=1)
    selected: FoundInstrument = choices[number - 1]
    return selected


def _collect_answers(
    source_type: str, device: str | None, options: dict[str, str | None], no_input: bool
) -> Answers:
    """Return the answer to each question, from `options`, a prompt or its default.

    An invalid option raises `InputError`. After an invalid answer, the question is repeated.
    """
    answers: dict[str, Any] = {}
    validate_answers(source_type, device, {"node": "node"})
    defaults = {
        "node": socket.gethostname(),
        "mode": "differential",
        "currents": "1,2,3" if source_type == "dsox3024a" else "0,1,2",
    }
    for question in QUESTIONS:
        option_text = options[question.name]
        if cause := _get_exclusion_cause(question, source_type, answers):
            if option_text is not None:
                raise InputError(f"{question.option} {cause}")
            continue
        default = defaults.get(question.name, question.default) or ""
        is_prompted = option_text is None and not no_input
        while True:
            text = default if option_text is None else option_text
            if is_prompted:
                text = click.prompt(question.prompt, default=default, show_default=bool(default))
            try:
                candidate = answers | _parse_answer(question, text.strip())
                validate_answers(source_type, device, candidate)
            except (ValueError, InputError) as error:
                if not is_prompted:
                    raise InputError(f"{question.option}: {error}") from None
                click.echo(escape_unprintable(f"Invalid: {error}"))
            else:
                answers = candidate
                break
    if not answers.keys() & SENSOR_KEYS:
        raise InputError("no sensor is given: a motor needs at least one channel")
    return answers


def _get_exclusion_cause(question: Question, source_type: str, answers: Answers) -> str | None:
    """Return why `question` does not apply, or None if it does."""
    if question.requires and question.requires not in answers:
        return f"needs --{question.requires}"
    if question.name == "mode" and source_type != "usb1208fs":
        return "applies only to usb1208fs"
    if question.name.endswith(("_sensitivity", "_ratio")) and source_type == "simulator":
        return "does not apply to the simulator, whose signals are in engineering units"
    return None


def _parse_answer(question: Question, text: str) -> dict[str, object]:
    """Return the answer by question name, or no item if it is skipped. Raises `ValueError`."""
    if not text.isprintable():
        raise ValueError(f"expected printable text, not {text[:40]!r}")
    if text in ("", NO_ANSWER):
        if question.is_required:
            raise ValueError(f"a value is required ({question.prompt})")
        return {}
    # The config resolves a relative path against its own directory, not the working directory.
    is_path = question.name.endswith("_file")
    return {question.name: str(Path(text).absolute()) if is_path else question.parse(text)}
