"""Faults that are peaks in a spectrum. Each case names the constant that it protects."""

from types import SimpleNamespace

import numpy as np
import pytest

from motord_drivers.machinery import Driven, Gear
from motord_models.baseline.residuals import Rise
from motord_models.baseline.signature import ComponentRise, SignatureResidual
from motord_models.features.spectral.analyzer import Spectra
from motord_models.features.spectral.bearing import HarmonicComb, Impacts
from motord_models.features.spectral.load_spectrum import LoadComponent, LoadSpectrum
from motord_models.features.spectral.start import StartPattern
from motord_models.features.spectral.tones import Tone
from motord_models.motor import Motor
from tests.models.detectors.cases import (
    compute_outcome,
    create_modulation,
    create_modulation_fields,
    create_motor_fields,
    create_peak,
    create_pole_pass,
    detect_fault,
)

DRIVE = {"on_drive": True}
COMPENSATED = {"compensated": np.zeros(1)}
PUMP = create_motor_fields(driven=Driven(type="pump"))
PISTON = create_motor_fields(driven=Driven(type="piston"))
GEARED = create_motor_fields(driven=Driven(gear=Gear(ratio=24.25 / 3, teeth=17)))
TWO_POLES = create_motor_fields(rated_rpm=2910)


def create_start_fields(level_db, contrast_db=30):
    return {"start": StartPattern(level_db, contrast_db, 3, np.zeros((16, 4)))}


def create_dual_sensor_fields(current_db, flux_db):
    fields = create_modulation_fields(create_pole_pass(current_db))
    flux_fields = create_modulation_fields(create_pole_pass(flux_db), sensor="flux")
    fields["spectra"].modulations += flux_fields["spectra"].modulations
    return fields


def create_impact_fields(
    outer_db=-30,
    inner_db=-40,
    snr_db=30,
    outer_hz=87.0,
    unassigned=None,
    combs=(),
    near_miss=None,
    kurtosis=3,
    resonance_db=4,
):
    peaks = [
        ("outer_race", create_peak(outer_db, snr_db, outer_hz)),
        ("inner_race", create_peak(inner_db)),
    ]
    combs = [HarmonicComb(location, 131, level_db) for location, level_db in combs]
    impacts = Impacts(peaks, unassigned, combs, near_miss, 24.25)
    vibration = SimpleNamespace(impulsiveness=kurtosis, resonance_db=resonance_db)
    return {"spectra": Spectra(vibration=vibration, impacts=impacts)}


def create_component_rise(frequency_hz, level_db, location, rise_db, is_new=False):
    return ComponentRise(LoadComponent(frequency_hz, level_db, location), rise_db, is_new)


def create_signature_fields(
    *rises, has_signature=True, broadband_db=None, clutter_db=-75, unresolved_db=-60
):
    components = [rise.component for rise in rises]
    spectrum = LoadSpectrum(
        "current", 50, 8, 10, 0.1, [], components, [], -80, clutter_db, unresolved_db
    )
    residual = SignatureResidual(spectrum, None, 0, (), list(rises), broadband_db)
    return {
        "spectra": Spectra(True, load=spectrum),
        "residual_signature": residual if has_signature else None,
    }


def create_tone_fields(frequency_hz, level_db, rise_db):
    return {
        "tones": [Tone("gear", frequency_hz, level_db)],
        "residual_tones": {"gear": Rise(rise_db, 1)},
    }


def create_band_fields(*rises_db):
    return {"residual_vibration_bands": [Rise(rise_db, 1) for rise_db in rises_db]}


def create_geared_tone_fields(level_db, rise_db):
    fields = create_signature_fields() | GEARED | create_tone_fields(412, level_db, rise_db)
    fields["spectra"].vibration = create_impact_fields()["spectra"].vibration
    return fields | {"vibration_shaft_hz": 24.25}


CASES = {
    "rotor_bar": {
        "MODULATIONS: the worst real healthy rotor": (
            create_modulation_fields(create_pole_pass(-49)),
            "checked",
        ),
        "MODULATIONS: one bar": (create_modulation_fields(create_pole_pass(-44)), "warning"),
        "MODULATIONS: two bars": (create_modulation_fields(create_pole_pass(-36)), "alarm"),
        "MODULATIONS: a healthy rotor's flux": (
            create_modulation_fields(create_pole_pass(-40), sensor="flux"),
            "checked",
        ),
        "MODULATIONS: bars in the flux": (
            create_modulation_fields(create_pole_pass(-30), sensor="flux"),
            "has_rival",
        ),
        "a healthy rotor's flux beside a current": (create_dual_sensor_fields(-60, -40), "checked"),
        "bars that only the flux shows": (create_dual_sensor_fields(-60, -25), "ambiguous"),
        "bars that both show": (create_dual_sensor_fields(-44, -25), "warning"),
        "a working cycle's harmonic": (
            create_modulation_fields(create_pole_pass(-40, is_cycle=True)),
            "masked",
        ),
        "LearnedLevel: it has grown": (
            create_modulation_fields(
                create_pole_pass(-49), baseline_means={"current_rotor_db": -58}
            ),
            "has_rival",
        ),
        "LearnedLevel: not enough": (
            create_modulation_fields(
                create_pole_pass(-49), baseline_means={"current_rotor_db": -56}
            ),
            "checked",
        ),
        "LearnedLevel: still harmless": (
            create_modulation_fields(
                create_pole_pass(-54), baseline_means={"current_rotor_db": -70}
            ),
            "checked",
        ),
        "NOISE_BOUND: noise may hide one": (
            create_modulation_fields(create_pole_pass(-50, -56)),
            "needs_time",
        ),
        "NOISE_BOUND: in the longest window too": (
            create_modulation_fields(create_pole_pass(-50, -56), is_final=True),
            "unsteady",
        ),
        "NOISE_BOUND: noise may have lifted it": (
            create_modulation_fields(create_pole_pass(-46, -60)),
            "has_rival",
        ),
        "MIN_SNR_DB: a peak of the noise": (
            create_modulation_fields(create_pole_pass(-40, -50)),
            "needs_time",
        ),
        "MIN_CYCLES_FOR_SNR: few, and not far over it": (
            create_modulation_fields(create_pole_pass(-40, -60, cycles=3)),
            "needs_time",
        ),
        "MIN_CYCLES_FOR_SNR: a large motor's 6 s": (
            create_modulation_fields(create_pole_pass(-39, -72, 80, cycles=3)),
            "warning",
        ),
        "MAX_SHOULDER_RATIO: a swing of the load": (
            create_modulation_fields(create_pole_pass(-40, shoulder=0.6)),
            "needs_time",
        ),
        "MAX_ROTOR_LEVEL_DB: higher than bars can cause": (
            create_modulation_fields(create_pole_pass(-15)),
            "has_rival",
        ),
        "a gearbox at twice the slip": (
            create_modulation_fields(create_pole_pass(-40, angle_deg=10)),
            "masked",
        ),
        "MAX_LOAD_REJECTION_DB: its remnant": (
            create_modulation_fields(
                create_pole_pass(-42, angle_deg=10, raw_db=-20, **COMPENSATED)
            ),
            "masked",
        ),
        "MIN_ROTOR_ANGLE_DEG: between the two": (
            create_modulation_fields(create_pole_pass(-40, angle_deg=58)),
            "has_rival",
        ),
        "vector control makes the angle ambiguous": (
            create_modulation_fields(create_pole_pass(-40, angle_deg=95)) | DRIVE,
            "has_rival",
        ),
        "the same with voltages": (
            create_modulation_fields(create_pole_pass(-40, angle_deg=115), has_voltage=True)
            | DRIVE,
            "warning",
        ),
        "a described gearbox there, under vector control": (
            create_modulation_fields(create_pole_pass(-30, angle_deg=150)) | DRIVE | GEARED,
            "masked",
        ),
        "BEATING_ANGLE_DEG: the same at a small angle, on any supply": (
            create_modulation_fields(create_pole_pass(-30, angle_deg=80)) | GEARED,
            "masked",
        ),
        "BEATING_ANGLE_DEG: only a rotor gives this one": (
            create_modulation_fields(create_pole_pass(-30, angle_deg=150)) | GEARED,
            "alarm",
        ),
        "a speed loop may have moved it into the phase": (
            create_modulation_fields(create_pole_pass(-53, angle_deg=95, phase_db=16)) | DRIVE,
            "ambiguous",
        ),
        "MAX_IDLE_ATTENUATION: at idle, one bar reads so": (
            create_modulation_fields(create_pole_pass(-51, -95, phase_db=-22)),
            "ambiguous",
        ),
        "MAX_IDLE_ATTENUATION: a real healthy rotor at idle": (
            create_modulation_fields(create_pole_pass(-55, -95, phase_db=-22)),
            "checked",
        ),
        "MAX_FOLDING_SHAFT_DB: an uneven gap, on one clamp": (
            create_modulation_fields(create_pole_pass(-40), create_modulation(-28)) | TWO_POLES,
            "masked",
        ),
        "MAX_FOLDING_SHAFT_DB: a healthy gap": (
            create_modulation_fields(create_pole_pass(-40), create_modulation(-50)) | TWO_POLES,
            "warning",
        ),
        "START and REFERENCE_SLIP: a healthy rotor": (create_start_fields(-50), "needs_sensor"),
        "START: one bar": (create_start_fields(-45), "warning"),
        "DEFAULT_SLIP: a small motor may read so": (
            create_start_fields(-47) | {"motor": Motor()},
            "needs_sensor",
        ),
        "MIN_START_CONTRAST_DB: steady interference": (create_start_fields(-45, 5), "needs_sensor"),
        "shedding": ({"is_shed": True}, "overloaded"),
    },
    "eccentricity": {
        "PHASE_WEIGHT: a real healthy motor": (
            create_modulation_fields(shaft=create_modulation(-57, -33)),
            "checked",
        ),
        "MODULATIONS: an uneven gap": (
            create_modulation_fields(shaft=create_modulation(-31)),
            "warning",
        ),
        "RESONANCE_DB: or a healthy one's resonance": (
            create_modulation_fields(shaft=create_modulation(-34)),
            "has_rival",
        ),
        "MODULATIONS: nearly rubbing": (
            create_modulation_fields(shaft=create_modulation(-28)),
            "alarm",
        ),
        "MODULATIONS: run-out in the flux": (
            create_modulation_fields(shaft=create_modulation(-33), sensor="flux"),
            "checked",
        ),
        "LearnedLevel: it has grown": (
            create_modulation_fields(
                shaft=create_modulation(-44), baseline_means={"current_shaft_db": -60}
            ),
            "has_rival",
        ),
        "ECCENTRIC_ANGLES_DEG: a pulsing load": (
            create_modulation_fields(shaft=create_modulation(-28, -29, 9)),
            "has_rival",
        ),
        "a piston machine that is described": (
            create_modulation_fields(shaft=create_modulation(-28)) | PISTON,
            "masked",
        ),
        "a peak of the noise": (
            create_modulation_fields(shaft=create_modulation(-30, floor_db=-40)),
            "unsteady",
        ),
        "vector control may hide it": (
            create_modulation_fields(shaft=create_modulation(-70)) | DRIVE,
            "needs_setting",
        ),
    },
    "load_oscillation": {
        "LEVEL: a healthy piston machine": (
            create_signature_fields(create_component_rise(8, -14, None, 0)),
            "checked",
        ),
        "LEVEL: what none does": (
            create_signature_fields(create_component_rise(8, -7, None, 0)),
            "warning",
        ),
        "RISE: its ordinary scatter": (
            create_signature_fields(create_component_rise(5, -45, "belt", 6)),
            "checked",
        ),
        "RISE: 12 dB": (
            create_signature_fields(create_component_rise(5, -45, "belt", 12)),
            "warning",
        ),
        "RISE: tenfold": (
            create_signature_fields(create_component_rise(5, -35, "belt", 21)),
            "alarm",
        ),
        "UNAMBIGUOUS_DB: may be an alias": (
            create_signature_fields(create_component_rise(5, -40, None, 25, True)),
            "has_rival",
        ),
        "UNAMBIGUOUS_DB: too high for one": (
            create_signature_fields(create_component_rise(5, -28, None, 25, True)),
            "alarm",
        ),
        "MAX_CLUTTER_DB: a press": (create_signature_fields(clutter_db=-50), "unsteady"),
        "a high peak too broad for a component": (
            create_signature_fields(unresolved_db=-30),
            "unsteady",
        ),
        "BROADBAND: a pump's scatter": (create_signature_fields(broadband_db=5) | PUMP, "checked"),
        "BROADBAND: cavitation": (create_signature_fields(broadband_db=10) | PUMP, "warning"),
        "TONE: its ordinary scatter": (create_geared_tone_fields(-30, 5), "checked"),
        "TONE: 12 dB": (create_geared_tone_fields(-23, 12), "warning"),
        "a gear mesh with no vibration": (
            create_signature_fields() | GEARED,
            "checked_in_part: needs_sensor",
        ),
        "a point that is new": (create_signature_fields(has_signature=False), "needs_baseline"),
    },
    "bearing": {
        "IMPACTS: a healthy bearing": (create_impact_fields(-20), "checked"),
        "IMPACTS: a defect": (create_impact_fields(-15), "warning"),
        "IMPACTS: a spall": (create_impact_fields(-9), "alarm"),
        "MIN_IMPACT_SNR_DB: random knocks": (create_impact_fields(-15, snr_db=10), "masked"),
        "HARMONICS: noise": (create_impact_fields(combs=[("inner_race", 6)]), "checked"),
        "HARMONICS: a race that one band misses": (
            create_impact_fields(combs=[("inner_race", 12)]),
            "warning",
        ),
        "KURTOSIS: a healthy bearing": (create_impact_fields(kurtosis=3.4), "checked"),
        "KURTOSIS: a damaged ball": (create_impact_fields(kurtosis=8), "warning"),
        "KURTOSIS: a piston's valves": (create_impact_fields(kurtosis=8) | PISTON, "checked"),
        "BAND_RISE: another load": (create_impact_fields() | create_band_fields(5, 0), "checked"),
        "BAND_RISE: a defect": (create_impact_fields() | create_band_fields(0, 16), "warning"),
        "RISEN_TONE_DB: a gear's": (
            create_impact_fields() | create_band_fields(0, 16) | create_tone_fields(700, -20, 18),
            "checked",
        ),
        "MAX_RESONANCE_DB: a defect with no impacts": (
            create_impact_fields(resonance_db=11),
            "checked_in_part: ambiguous",
        ),
        "IN_CURRENT: a drive's aliases": (
            {"spectra": Spectra(bearing=("ball", create_peak(-45)))} | DRIVE,
            "needs_sensor",
        ),
        "impacts at no defect's rate": (
            create_impact_fields(-25, unassigned=create_peak(-12)),
            "ambiguous",
        ),
        "a peak just outside its tolerance": (
            create_impact_fields(near_miss=HarmonicComb("outer_race", 91, 14)),
            "ambiguous",
        ),
        "IN_CURRENT: a severe defect": (
            {"spectra": Spectra(bearing=("ball", create_peak(-50)))},
            "has_rival",
        ),
        "IN_CURRENT: rules nothing out": (
            {"spectra": Spectra(bearing=("ball", create_peak(-70)))},
            "needs_sensor",
        ),
        "no geometry": ({"motor": Motor()}, "needs_setting"),
    },
}


@pytest.mark.parametrize(
    ("fault", "case"), [(fault, case) for fault in CASES for case in CASES[fault]]
)
def test_detector_outcome(fault, case):
    fields, expected = CASES[fault][case]
    assert compute_outcome(fault, **fields) == expected


LOCATION_CASES = {
    "distinct": (create_impact_fields(-12), {"outer_race"}),
    "MIN_LOCATED_DB: weak": (create_impact_fields(-15), set()),
    "MIN_LOCATION_LEAD_DB: hardly over another": (create_impact_fields(-12, -14), set()),
    "on a harmonic of the shaft": (create_impact_fields(-12, outer_hz=97), set()),
    "two methods disagree": (create_impact_fields(-12, combs=[("inner_race", 14)]), set()),
}


@pytest.mark.parametrize("case", LOCATION_CASES)
def test_only_a_distinct_peak_locates_a_defect(case):
    fields, locations = LOCATION_CASES[case]
    finding = detect_fault("bearing", **fields)
    assert finding.is_exceeded
    assert {result.estimate.location for result in finding.results} - {None} == locations
