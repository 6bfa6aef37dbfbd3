"""`motord analyze`: diagnose a recording, or a directory of recordings."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import get_args

import click
from pydantic_core import to_json

from motord.cli import exports
from motord.cli.options import add_recording_options
from motord.cli.recording_analyzer import NamedMotor, RecordingAnalyzer, get_display_name
from motord.cli.route_discovery import analyze_route, list_recordings
from motord.config.loading import load_descriptions
from motord.config.schema import check_motor_name
from motord.messages.verdict import Verdict
from motord.presentation.route import RouteEntry, format_route_table, iter_route_rows
from motord.presentation.summary_text import format_summary
from motord_drivers.errors import InputError
from motord_drivers.files import open_recording
from motord_drivers.machinery import Supply
from motord_models.motor import Motor

FILE = click.Path(path_type=Path)


@click.command()
@click.argument("file", type=FILE, metavar="FILE|DIRECTORY")
@add_recording_options
@click.option("-c", "--config", type=FILE, help="Take the description and limits from a config.")
@click.option("--motor", metavar="NAME", help="Which of its motors. Default: the file's name.")
@click.option("--poles", type=int, help="Needed for speed, rotor bars and eccentricity.")
@click.option("--rated-hz", type=float)
@click.option("--rated-rpm", type=float)
@click.option("--rated-amps", type=float, help="Needed for overload and stall.")
@click.option("--rated-volts", type=float, help="Line to line. Needed for the supply's voltage.")
@click.option("--supply", type=click.Choice(get_args(Supply)), help="Mains, or the type of VFD.")
@click.option("--rotor-bars", type=int, help="Bar count, for speed from slot harmonics.")
@click.option("--rpm", type=float, help="The shaft's actual speed, if it is known.")
@click.option("--bearing", metavar="BALLS,BALL_DIA,PITCH_DIA")
@click.option("--baseline", type=FILE, help="A recording of the same motor when healthy.")
@click.option("--against", type=FILE, metavar="EARLIER", help="Show each indicator's change.")
@click.option("--model", type=FILE, help="A model from `motord train`.")
@click.option("--json", "as_json", is_flag=True, help="Print every verdict, one per line.")
@click.option("--json-summary", is_flag=True, help="Print one JSON object for each recording.")
@click.option("--csv", "csv_path", metavar="OUT", help="Also write a row for each recording.")
@click.option("--report", type=FILE, metavar="OUT.html", help="Also write a printable report.")
def command(
    file: Path,
    channels: str | None,
    rate: float | None,
    scale: str | None,
    config: Path | None,
    motor: str | None,
    bearing: str | None,
    baseline: Path | None,
    against: Path | None,
    as_json: bool,
    json_summary: bool,
    csv_path: str | None,
    report: Path | None,
    **motor_options: object,
) -> None:
    """Diagnose a recording, or a directory. Exits 0 even with faults, and 2 for invalid input."""
    if as_json + json_summary + (csv_path == "-") > 1:
        raise InputError("choose one of --json, --json-summary and --csv -")
    if report:
        exports.check_report_path("--report", report)
    if csv_path:
        exports.check_csv_path(csv_path, exports.ROUTE_HEADER)
    motor_options["bearing"] = _parse_bearing_geometry(bearing)
    analyzer = RecordingAnalyzer(
        partial(open_recording, channels=channels, rate_hz=rate, scale=scale),
        {key: value for key, value in motor_options.items() if value is not None},
        baseline,
        _print_verdict if as_json else None,
    )
    if not config:
        analyzer.apply_overrides(Motor())  # Report an invalid option once, not once per file.
    find_motor = _create_motor_finder(config, motor)
    errors: list[InputError] = []
    if file.is_dir():
        previous_paths = list_recordings(against) if against else []
        entries, errors = analyze_route(list_recordings(file), previous_paths, analyzer, find_motor)
        text = format_route_table(entries)
        if report:
            from motord.presentation.report import render_route_report

            names = file.resolve().name, against.resolve().name if against else None
            exports.write_report(report, render_route_report(*names, entries))
    else:
        entry, text = _analyze_single_recording(file, against, analyzer, find_motor(file), report)
        entries = [entry]
    if json_summary:
        sys.stdout.buffer.writelines(_serialize_summary(entry) + b"\n" for entry in entries)
    elif not as_json and csv_path != "-":
        click.echo(text)
    if csv_path:
        exports.write_csv(csv_path, exports.ROUTE_HEADER, iter_route_rows(entries))
    if errors:
        raise InputError(f"{errors[0]}" + f" (and {len(errors) - 1} more)" * (len(errors) > 1))


def _analyze_single_recording(
    file: Path,
    against: Path | None,
    analyzer: RecordingAnalyzer,
    motor: NamedMotor | None,
    report: Path | None,
) -> tuple[RouteEntry, str]:
    """Analyse `file`, compare it with `against` and write `report`, each if given.

    Return its route entry and its text summary.
    """
    if against and against.is_dir():
        directory = against
        against = next(
            (path for path in list_recordings(directory) if path.stem == file.stem), None
        )
        if against is None:
            raise InputError(f"--against: {directory} has no recording named {file.stem}")
    previous_summary = (
        analyzer.copy_without_callback()
        .analyze_recording(against, motor)
        .summary_builder.build_summary()
        if against
        else None
    )
    summary_builder, get_final_plots = analyzer.analyze_recording(
        file, motor, with_plots=bool(report)
    )
    entry = RouteEntry(get_display_name(file), summary := summary_builder.build_summary())
    if previous_summary:
        entry.compare_with_reference(previous_summary)
        summary.notes += tuple(entry.remarks)
    if report:
        from motord.presentation.report import render_recording_report

        html = render_recording_report(summary, summary_builder, get_final_plots(), entry.changes)
        exports.write_report(report, html)
    return entry, format_summary(summary, entry.changes)


def _create_motor_finder(
    config: Path | None, name: str | None
) -> Callable[[Path], NamedMotor | None]:
    """Return a function that maps a recording's path to its motor in `config`, if there is one.

    It selects `name` if given, else the config's only motor, else the motor named like the file.
    """
    if config is None:
        if name:
            raise InputError("--motor selects a motor from a config: give -c CONFIG too")
        return lambda _: None
    motors = load_descriptions(config)
    if name:
        check_motor_name(name, motors)

    def find_motor(path: Path) -> NamedMotor:
        motor_name = name or (next(iter(motors)) if len(motors) == 1 else path.stem)
        if motor_name not in motors:
            raise InputError(
                f"{path}: {config} has no motor {motor_name!r}; "
                "name the file after its motor, or give --motor"
            )
        return motor_name, motors[motor_name]

    return find_motor


def _parse_bearing_geometry(bearing: str | None) -> dict[str, str] | None:
    if bearing is None:
        return None
    if len(numbers := bearing.split(",")) != 3:
        raise InputError(f"--bearing {bearing!r} must be three numbers: BALLS,BALL_DIA,PITCH_DIA")
    return dict(zip(("balls", "ball_dia", "pitch_dia"), numbers, strict=True))


def _print_verdict(verdict: Verdict) -> None:
    sys.stdout.buffer.write(verdict.to_json() + b"\n")


def _serialize_summary(entry: RouteEntry) -> bytes:
    return to_json(entry, inf_nan_mode="null")
