"""Lists a motor's learned spectral signature and accepted levels, by machine component."""

from motord.messages.signature import AcceptedLevel, SignatureList, SignaturePeak
from motord.messages.verdict import Verdict
from motord_models.baseline.model import Baseline, Signature
from motord_models.baseline.signature import find_signature
from motord_models.detectors.registry import INDICATORS
from motord_models.features.spectral.load_spectrum import FREQUENCY_TOLERANCE, identify_part
from motord_models.motor import Motor

TOLERANCE_HZ = 0.1


def build_signature_list(
    motor: Motor, baseline: Baseline, latest_verdict: Verdict | None
) -> SignatureList:
    """Return the signature peaks and accepted levels in `baseline`, located on `motor`.

    Uses the operating point of `latest_verdict`, or else the one with the most windows.
    """
    accepted = []
    for key, value in baseline.accepted.items():
        fault, _, name = key.rpartition(".")
        unit = INDICATORS[name].unit if name in INDICATORS else ""
        accepted.append(AcceptedLevel(fault, name, value, unit))
    signature, shaft_hz = _find_current_signature(baseline, latest_verdict)
    signature = signature or max(
        baseline.signatures, key=lambda candidate: candidate.window_count, default=None
    )
    if signature is None:
        return SignatureList(None, None, [], accepted)
    shaft_hz = shaft_hz or _estimate_shaft_hz(motor, signature)
    levels: dict[float, float | None] = dict(signature.components)
    accepted_ratios = set()
    for ratio, _ in baseline.accepted_components:
        tolerance = FREQUENCY_TOLERANCE * ratio + TOLERANCE_HZ / signature.supply_hz
        ratio = next(
            (learned_ratio for learned_ratio in levels if abs(learned_ratio - ratio) < tolerance),
            ratio,
        )
        levels.setdefault(ratio, None)
        accepted_ratios.add(ratio)
    peaks = []
    for ratio, level_db in sorted(levels.items()):
        frequency_hz = ratio * signature.supply_hz
        order = frequency_hz / shaft_hz if shaft_hz else None
        location = (
            identify_part(motor, frequency_hz / shaft_hz, TOLERANCE_HZ / shaft_hz)
            if shaft_hz
            else None
        )
        peaks.append(
            SignaturePeak(location, frequency_hz, order, level_db, ratio in accepted_ratios)
        )
    return SignatureList(signature.supply_hz, signature.amps, peaks, accepted)


def _find_current_signature(
    baseline: Baseline, latest_verdict: Verdict | None
) -> tuple[Signature | None, float | None]:
    """Return the signature at the current operating point and the shaft frequency in Hz.

    Each is None if unavailable.
    """
    if not (
        latest_verdict
        and latest_verdict.state == "running"
        and (supply_hz := latest_verdict.measurements.supply_hz)
    ):
        return None, None
    currents = [amps for amps in latest_verdict.measurements.current_a or () if amps]
    signature = find_signature(
        baseline, supply_hz, sum(currents) / len(currents) if currents else None
    )
    rpm = latest_verdict.measurements.speed_rpm
    return signature, rpm / 60 * signature.supply_hz / supply_hz if signature and rpm else None


def _estimate_shaft_hz(motor: Motor, signature: Signature) -> float | None:
    """Estimate the shaft frequency from the nameplate, with slip proportional to current.

    That is accurate enough to attribute a peak to a machine component.
    """
    if not motor.pole_pairs:
        return motor.rpm / 60 if motor.rpm else None
    load = signature.amps / motor.rated_amps if signature.amps and motor.rated_amps else 0.75
    return (signature.supply_hz - (motor.rated_slip_hz or 0) * load) / motor.pole_pairs
