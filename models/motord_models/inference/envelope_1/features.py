"""The feature vector: envelope spectra over relative frequency, followed by scalars.

No feature is specific to a motor or sample rate. Frequencies are relative to the supply frequency,
and levels to the signal's mean. Each window is processed independently, without nameplate or
baseline, so the features are the same in training and inference.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import log

import numpy as np

from motord_drivers.signals import CURRENTS, Role, Samples
from motord_models.conditioning.source_processor import SourceProcessor
from motord_models.dsp.spectrum import Spectrum, to_decibels
from motord_models.dsp.supply_tracker import STEPS_PER_SECOND
from motord_models.inference.envelope_1.peaks import EnvelopePeakEvaluator
from motord_models.inference.envelope_1.spectra import WindowSpectra, compute_window_spectra
from motord_models.inference.envelope_1.speed import ShaftSpeed, estimate_shaft_speed
from motord_models.inference.envelope_1.winding import RatioTracker, measure_voltage_unbalance
from motord_models.motor import Motor

FRONT_END = "envelope-1"
ROWS = 5
"""Spectra of current, flux, torque and vibration, then pole-pass and running-speed markers."""
BINS = 128
MIN_RELATIVE_FREQUENCY, MAX_RELATIVE_FREQUENCY = 0.004, 6.4
BAND_EDGES = np.geomspace(MIN_RELATIVE_FREQUENCY, MAX_RELATIVE_FREQUENCY, BINS + 1)
INDICATORS = (
    "voltage_unbalance",
    "rotor_line",
    "rotor_sideband",
    "shaft_line",
    "oscillation_line",
    "bearing_line",
    "flux_rotor_line",
    "flux_shaft_line",
    "flux_oscillation_line",
    "flux_third_rise",
    "envelope_line",
)
"""Encoded as severities. Those that need a baseline or a bearing's geometry stay zero."""
# The (centre, scale) that normalises each measurement to about -1..1.
MEASUREMENT_SCALING = {
    "supply_hz": (45, 20),
    "load": (0.8, 0.25),
    "slip_hz": (1, 1.5),
    "window_s": (5, 5),
    "third_db": (-45, 15),
    "third_rise_db": (0, 10),
    "flux_third_db": (-20, 10),
    "load_rise": (0, 0.2),
    "kurtosis": (2, 5),
}
SCALAR_OFFSETS = {name: 2 * index for index, name in enumerate((*INDICATORS, *MEASUREMENT_SCALING))}
SCALARS = 2 * len(SCALAR_OFFSETS) + 10
SIZE = ROWS * BINS + SCALARS
CANDIDATE_POLE_COUNTS = 4, 2, 6, 8
MIN_WINDOW_S, MIN_PEAK_SEARCH_S, MAX_NOISE_RATIO = 2.7, 2.9, 0.05


def extract_features(
    raw: Samples, roles: Sequence[Role], rate_hz: float, rpm: float | None
) -> Samples | None:
    """Return the `SIZE` features of the window `raw`, or None unless the motor runs steadily."""
    source, ratios = SourceProcessor(roles, rate_hz, Motor()), RatioTracker()
    for step in np.split(raw, raw.shape[1] // source.tracker.raw_samples, axis=1):
        sequence_components = source.process_step(step, frozenset())
        if sequence_components and source.state == "running":
            ratios.process_step(sequence_components)
        else:
            ratios.recent.clear()
    if source.lost_phase is not None and not source.coarse_role:
        return np.zeros(SIZE, np.float32)
    if not _is_running_steadily(source, ratios):
        return None
    spectra = compute_window_spectra(source)
    # Rotor features need the pole count, which the running-speed peak identifies.
    can_resolve_peaks = raw.shape[1] >= MIN_PEAK_SEARCH_S * rate_hz and {"flux", *CURRENTS} & set(
        roles
    )
    for poles in (*CANDIDATE_POLE_COUNTS, None) if can_resolve_peaks else (None,):
        row, shaft_hz = _build_feature_vector(source, ratios, spectra, Motor(poles=poles, rpm=rpm))
        if shaft_hz:
            break
    return row


def _is_running_steadily(source: SourceProcessor, ratios: RatioTracker) -> bool:
    if source.state is None:
        vibration = source.vibration.spectrum if source.vibration else None
        return bool(vibration and vibration.is_rotating)
    step_count = min(2 * STEPS_PER_SECOND, len(source.run.levels))
    is_ramping = source.run.count_steady_steps(None, step_count) < step_count and not ratios.step
    return source.state == "running" and not (source.coarse_role or is_ramping)


def _build_feature_vector(
    source: SourceProcessor,
    ratios: RatioTracker,
    spectra: WindowSpectra,
    motor: Motor,
) -> tuple[Samples, float | None]:
    """Return the feature vector for `motor`'s pole count, and the shaft frequency in Hz or None."""
    sequence_components, supply_hz = (
        ratios.compute_mean(),
        source.run.compute_supply_hz() if source.state else None,
    )
    has_flux = source.state == "running" and "flux" in source.roles and source.is_live("flux")
    has_flux = has_flux and source.compute_noise_ratio("flux") < 1
    carriers = [("current", spectra.current)] * bool(source.currents) + [
        ("flux", spectra.flux)
    ] * has_flux
    is_clean = (
        bool(source.currents)
        and min(map(source.frame.compute_noise_ratio, source.current_sensors.rows))
        < MAX_NOISE_RATIO
    )
    values: dict[str, float | None] = {"supply_hz": supply_hz}
    speed: ShaftSpeed | None = None
    for sensor, spectrum in carriers:
        values["window_s"] = spectra.duration_s
        if spectrum is None or spectra.duration_s < MIN_WINDOW_S:
            continue
        if speed and speed.peak:
            peak = spectrum.find_peak(speed.peak.frequency_hz, speed.peak.frequency_hz)
            sensor_speed: ShaftSpeed | None = replace(speed, peak=peak or speed.peak)
        else:
            sensor_speed = speed or estimate_shaft_speed(spectrum, spectra.supply_hz, motor)
        speed = speed or sensor_speed
        if sequence_components or is_clean or (speed and speed.peak):
            finder = EnvelopePeakEvaluator(sensor, spectrum, spectra.supply_hz, sensor_speed)
            severities = finder.compute_severities(
                spectra.sidebands if sensor == "current" else None
            )
            is_clipped = source.is_clipped(CURRENTS if sensor == "current" else ("flux",))
            values |= {
                name: value for name, value in severities.items() if value >= 1 or not is_clipped
            }

    if source.currents:
        values["third_db"] = to_decibels(source.compute_third_harmonic(CURRENTS))
    if has_flux and (sequence_components or is_clean or (speed and speed.peak)):
        third_harmonic = source.compute_third_harmonic(("flux",))
        if third_harmonic >= source.compute_noise_ratio("flux") and not source.is_clipped(
            ("flux",)
        ):
            values["flux_third_db"] = to_decibels(third_harmonic)
    if (
        source.voltages
        and (
            unbalance := measure_voltage_unbalance(
                source.voltages, sequence_components and sequence_components[0]
            )
        )
        is not None
    ):
        values["voltage_unbalance"] = 1 + (unbalance - 0.02) / 0.02
    vibration = source.vibration.spectrum if source.vibration else None
    vibration = vibration if vibration and vibration.is_rotating else None
    values["kurtosis"] = vibration.kurtosis if vibration else None
    values["slip_hz"] = speed.slip_hz if speed else None

    shaft_hz = speed.shaft_hz if speed else motor.rpm / 60 if motor.rpm and not carriers else None
    has_torque = "torque" in source.roles and source.is_live("torque")
    input_spectra = (
        spectra.current if source.currents else None,
        spectra.flux if has_flux else None,
        spectra.torque if has_torque else None,
        vibration.envelope if vibration else None,
    )
    markers_hz = 2 * speed.slip_hz if speed else 0, shaft_hz or 0
    band_levels = _compute_band_levels(input_spectra, supply_hz or 2 * (shaft_hz or 25), markers_hz)
    return np.concatenate(
        [band_levels.ravel(), _encode_scalars(values, ratios)], dtype=np.float32
    ), shaft_hz


def _compute_band_levels(
    spectra: Sequence[Spectrum | None], reference_hz: float, markers_hz: Sequence[float]
) -> Samples:
    """Return the maximum level in each band of `spectra`, and a last row that flags `markers_hz`.

    Bands are relative to `reference_hz`. A level is about 0 up to -80 dB, and gains 1 per 20 dB.
    """
    rows = np.zeros((ROWS, BINS), np.float32)
    for row, spectrum in zip(rows, spectra, strict=False):
        if spectrum:
            edges = (BAND_EDGES * (reference_hz / spectrum.bin_hz) + 1).astype(np.intp)
            np.minimum(edges, len(spectrum.amplitude) - 1, out=edges)
            band_maxima = np.maximum.reduceat(spectrum.amplitude[: edges[-1] + 1], edges)[:-1]
            np.log10(band_maxima * (spectrum.scale * 1e4) + 1, out=row)
    for sign, marker_hz in zip((1, -1), markers_hz, strict=True):
        if MIN_RELATIVE_FREQUENCY < marker_hz / reference_hz < MAX_RELATIVE_FREQUENCY:
            rows[
                -1,
                int(
                    BINS
                    * log(
                        marker_hz / reference_hz / MIN_RELATIVE_FREQUENCY,
                        MAX_RELATIVE_FREQUENCY / MIN_RELATIVE_FREQUENCY,
                    )
                ),
            ] = 2 * sign
    return rows


def _encode_scalars(values: dict[str, float | None], ratios: RatioTracker) -> Samples:
    """Encode `values` as (is measured, normalised value) pairs, then the sequence components."""
    scalars = np.zeros(SCALARS, np.float32)
    for name, value in values.items():
        if value is not None:
            centre, scale = MEASUREMENT_SCALING.get(name, (0, 1))
            scalars[SCALAR_OFFSETS[name] : SCALAR_OFFSETS[name] + 2] = 1, (value - centre) / scale
    if sequence_components := ratios.compute_mean():
        ratio, zero = 8 * sequence_components[0], 8 * sequence_components[1]
        scalars[-10:-5] = 1, ratio.real, ratio.imag, zero.real, zero.imag
        if ratios.step:
            change = ratios.step
            displacement, size, rise = 8 * change.move, 15 * change.size, 15 * change.rise
            scalars[-5:] = displacement.real, displacement.imag, size, rise, change.rise_over_move
    return scalars.clip(-4, 4)
