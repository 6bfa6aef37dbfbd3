"""A manifest of labelled recordings, and the windows that are cut from them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from math import inf, isnan
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from motord_drivers.errors import InputError
from motord_drivers.files import Recording, Table, open_recording, read_table
from motord_drivers.signals import CURRENTS, ROLES, Role, Samples
from motord_models.dsp.framing import describe_rate_error
from motord_models.inference.envelope_1.features import FRONT_END
from motord_models.inference.preprocessing import PreprocessingConfig, repair_window
from motord_models.training.datasets.examples import Examples

NOMINAL_RATE_HZ = 10_000
MAX_RECORDING_COUNT = 20_000
MAX_INPUT_BYTES = 2 * 2**30
MIN_WINDOWS_PER_CLIP, MAX_WINDOWS_PER_CLIP, WINDOW_BUDGET = 12, 64, 2500
GAIN_ERROR = 0.06


@dataclass(frozen=True)
class Clip:
    """One row of a manifest."""

    name: str
    location: str
    label: str
    group: str
    recording: Recording
    roles: tuple[Role, ...]
    """The roles as in the pipeline, with line voltages converted to phase voltages."""
    rate_hz: float
    span: range
    rpm: float | None

    @property
    def duration_s(self) -> float:
        return len(self.span) / self.rate_hz

    @property
    def split_unit(self) -> str:
        """The key that is never split between training and test: the group, or else the path."""
        return self.group or str(self.recording.path)

    def iter_windows(
        self, preprocessing: PreprocessingConfig, max_windows: int
    ) -> Iterator[Samples]:
        """Yield up to `max_windows` evenly spaced windows, skipping those that cannot be repaired.

        Windows overlap in a short clip. Memory use is independent of the clip's length.
        """
        if missing := [role for role in preprocessing.channels if role not in self.roles]:
            required_roles = ", ".join(preprocessing.channels)
            raise InputError(
                f"the model needs {required_roles}, but there is no {', '.join(missing)}"
            )
        rate_hz = self.resolve_sample_rate(preprocessing)
        length = preprocessing.compute_window_length(rate_hz, self.rpm)
        if length > len(self.span):
            raise InputError(
                f"it lasts {self.duration_s:.3g} s, but a window takes {length / rate_hz:.3g} s"
            )
        window_count = min(max_windows, max(MIN_WINDOWS_PER_CLIP, len(self.span) // length))
        starts = np.linspace(self.span.start, self.span.stop - length, window_count).astype(int)
        rows = [self.roles.index(role) for role in preprocessing.channels]
        _, blocks = self.recording.read_signals()
        for window in _slice_windows(
            (block[rows] for block in blocks), np.unique(starts).tolist(), length
        ):
            if (repaired := repair_window(window)) is not None:
                yield repaired

    def resolve_sample_rate(self, preprocessing: PreprocessingConfig) -> float:
        """Return the rate in Hz to assume for this clip; raise `InputError` if it is too low."""
        return preprocessing.resolve_sample_rate(
            self.recording.rate_hz if preprocessing.rate_stated else 0
        )

    def compute_fingerprint(self) -> str:
        """Return a hash of the recording's first samples, independent of `span` and path."""
        head = next(self.recording.iter_blocks())[:, :256]
        return blake2b(head.tobytes(), digest_size=8).hexdigest()


def read_manifest(path: Path) -> list[Clip]:
    """Return the clips of the manifest at `path`.

    Every recording is opened, so that an invalid one is reported before any work starts.
    """
    table = read_table(path)
    if len(table) > MAX_RECORDING_COUNT:
        raise InputError(
            f"{path}: a manifest may list at most {MAX_RECORDING_COUNT:,} recordings, "
            f"not {len(table):,}"
        )
    texts = {
        name: table.get_cells(name) for name in ("label", "group", "channels") if name in table
    }
    numbers = {
        name: table.parse_numbers(name).tolist()
        for name in ("rate_hz", "start_s", "end_s", "rpm")
        if name in table
    }
    clips: dict[object, Clip] = {}
    names: set[str] = set()
    for row, name in enumerate(table.get_cells("path")):
        cells = {key: column[row].strip() for key, column in texts.items()}
        numeric_cells = {
            key: column[row] for key, column in numbers.items() if not isnan(column[row])
        }
        try:
            clip = _parse_clip(table, row, name.strip(), cells, numeric_cells)
        except InputError as error:
            raise InputError(f"{table.locate_row(row)}: {error}") from None
        if clip.name in names:
            clip = replace(clip, name=f"{clip.name} [row {row + 1}]")
        names.add(clip.name)
        clip_key = clip.recording.path, clip.span, clip.recording.channels
        if (first_clip := clips.setdefault(clip_key, clip)) is not clip:
            raise InputError(f"{clip.location} is listed twice, first at {first_clip.location}")
    _validate_labels(list(clips.values()))
    return list(clips.values())


def _parse_clip(
    table: Table, row: int, name: str, cells: dict[str, str], numeric_cells: dict[str, float]
) -> Clip:
    """Open the recording `name`, and return the validated clip for manifest row `row`."""
    if not name:
        raise InputError("the path is empty")
    recording = open_recording(
        (table.path.parent / PureWindowsPath(name).as_posix()).resolve(),
        channels=cells.get("channels") or None,
        rate_hz=numeric_cells.get("rate_hz"),
    )
    roles, _ = recording.read_signals()
    # Vibration can be learned without knowing its sample rate. A current cannot.
    is_rate_optional = roles == ("vibration",) and recording.time_column is None
    rate_hz = (
        (recording.rate_hz_or_none or NOMINAL_RATE_HZ) if is_rate_optional else recording.rate_hz
    )
    if problem := describe_rate_error(rate_hz):
        raise InputError(f"{name}: {problem}")
    start_s, end_s, duration_s = (
        numeric_cells.get("start_s", 0),
        numeric_cells.get("end_s", inf),
        recording.sample_count / rate_hz,
    )
    if not 0 <= start_s < min(end_s, duration_s):
        raise InputError(
            f"start_s = {start_s:g} and end_s = {end_s:g} select no samples "
            f"of the {duration_s:g} s of {name}"
        )
    if numeric_cells.get("rpm", 1) <= 0:
        raise InputError(f"rpm must be above zero, not {numeric_cells['rpm']:g}")
    span = range(round(start_s * rate_hz), round(min(end_s, duration_s) * rate_hz))
    label = cells.get("label", recording.label or "")
    return Clip(
        name
        if len(span) == recording.sample_count
        else f"{name} [{start_s:g} to {min(end_s, duration_s):g} s]",
        f"{table.locate_row(row)}: {name}",
        label,
        cells.get("group", ""),
        recording,
        roles,
        rate_hz,
        span,
        numeric_cells.get("rpm"),
    )


def _validate_labels(clips: Sequence[Clip]) -> None:
    """Raise `InputError` if a label has a control character or two labels differ only in case."""
    spellings: dict[str, str] = {}
    for clip in clips:
        if not clip.label.isprintable():
            raise InputError(f"{clip.location}: the label {clip.label!r} has a control character")
        if (
            first_spelling := spellings.setdefault(clip.label.casefold(), clip.label)
        ) != clip.label:
            raise InputError(
                f"{clip.location}: the labels {clip.label} and {first_spelling} differ only in case"
            )


def select_channels(clips: Sequence[Clip], requested: str | None) -> tuple[Role, ...]:
    """Return the roles listed in `requested`, or if there are none, those common to all `clips`."""
    if names := (requested or "").replace(",", " ").split():
        if not set(names) <= set(ROLES):
            raise InputError(f"--signals takes roles from {', '.join(ROLES)}, not {requested!r}")
        return tuple(role for role in ROLES if role in names)
    shared = ROLES
    for clip in clips:
        previous_shared, shared = shared, tuple(role for role in shared if role in clip.roles)
        if not shared:
            raise InputError(
                f"{clip.location} has none of the others' channels: {', '.join(previous_shared)}"
            )
    return shared


def load_examples(
    clips: Sequence[Clip],
    preprocessing: PreprocessingConfig,
    *,
    augmentation_seed: int | None = None,
) -> Examples:
    """Split `clips` into windows, and return their preprocessed examples.

    With `augmentation_seed`, each envelope-1 example of three currents gets a copy with random gain
    errors, so that the model does not classify a current sensor's error as a fault.
    """
    can_augment = preprocessing.front_end == FRONT_END and set(CURRENTS) <= set(
        preprocessing.channels
    )
    rng = (
        np.random.default_rng(augmentation_seed)
        if can_augment and augmentation_seed is not None
        else None
    )
    max_windows = min(MAX_WINDOWS_PER_CLIP, max(1, WINDOW_BUDGET // len(clips)))
    rows: list[tuple[object, ...]] = []
    is_single_group = len({clip.split_unit for clip in clips if clip.label}) == 1
    for clip in clips:
        split_unit = str(clip.recording.path) if is_single_group else clip.split_unit
        try:
            clip_rows = [
                (inputs, clip.label, clip.name, split_unit, scalar_features, is_augmented)
                for inputs, scalar_features, is_augmented in _iter_clip_examples(
                    clip, preprocessing, max_windows, rng
                )
            ]
        except InputError as error:
            raise InputError(f"{clip.location}: {error}") from None
        if not clip_rows:
            raise InputError(f"{clip.location}: no window shows a running motor on every channel")
        max_windows = min(max_windows, MAX_INPUT_BYTES // (len(clips) * clip_rows[0][0].nbytes))
        if not max_windows:
            raise InputError("the windows would take over 2 GB; give a shorter --window")
        rows += clip_rows
    columns: list[Any] = [np.array(column) for column in zip(*rows, strict=True)]
    return replace(Examples(*columns), channels=len(preprocessing.channels))


def _iter_clip_examples(
    clip: Clip,
    preprocessing: PreprocessingConfig,
    max_windows: int,
    rng: np.random.Generator | None,
) -> Iterator[tuple[Samples, Samples, bool]]:
    """Yield (model input, scalar features, is augmented) per window. `rng` enables augmentation."""
    rate_hz = clip.resolve_sample_rate(preprocessing)
    for window in clip.iter_windows(preprocessing, max_windows):
        if (inputs := preprocessing.compute_model_input(window, rate_hz, clip.rpm)) is None:
            continue
        scalar_features = np.array(
            [feature.value for feature in preprocessing.compute_scalar_features(window, rate_hz)],
            np.float32,
        )
        yield inputs.copy(), scalar_features, False
        if rng:
            gains = 1 + GAIN_ERROR * rng.standard_normal((len(window), 1), np.float32)
            if (
                inputs := preprocessing.compute_model_input(window * gains, rate_hz, clip.rpm)
            ) is not None:
                yield inputs, scalar_features, True


def _slice_windows(blocks: Iterable[Samples], starts: list[int], length: int) -> Iterator[Samples]:
    """Yield a window of `length` samples from `blocks` at each of the sorted `starts`."""
    buffered: list[Samples] = []
    buffer_start = end = 0
    for block in blocks:
        buffered.append(block)
        end += block.shape[1]
        while starts and starts[0] + length <= end:
            buffered = [np.hstack(buffered)] if len(buffered) > 1 else buffered
            yield buffered[0][:, starts.pop(0) - buffer_start :][:, :length]
        if not starts:
            return
        if drop_count := max(0, min(starts[0], end) - buffer_start):
            buffered, buffer_start = (
                [np.hstack(buffered)[:, drop_count:]],
                buffer_start + drop_count,
            )
