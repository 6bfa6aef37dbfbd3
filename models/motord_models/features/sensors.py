"""A motor's sources by sensor, and what to tell a technician when a sensor fails."""

from collections.abc import Iterable
from dataclasses import dataclass

from motord_drivers.signals import CURRENTS
from motord_models.conditioning.source_processor import SourceProcessor
from motord_models.dsp.vibration import VibrationSpectrum
from motord_models.features.feature_set import FeatureSet
from motord_models.results import Monitor

CORRECTED_FAULTS = {"reversed", "gain"}
SENSOR_FAULTS: dict[str, tuple[Monitor, str]] = {
    "dead": ("failure", "{} reads nothing: check its sensor and lead"),
    "stuck": ("failure", "{} is stuck at the end of its range: check its sensor and range"),
    "unreadable": ("failure", "{} is not a number: check its sensor and source"),
    "reversed": ("off_spec", "{} is reversed: reverse its sensor"),
    "gain": ("off_spec", "{} disagrees with the other phases: check its scale"),
    "mismatch": ("failure", "{} disagrees with the only other phase: check both scales"),
    "coarse": ("failure", "{} spans too few of the converter's levels: narrow its range"),
    "patched": ("off_spec", "{} has stray samples that are not a number"),
    "dropout": ("off_spec", "{} drops out for moments: check its lead and connector"),
    "jump": ("off_spec", "{} jumps in phase, as when samples are lost: check the source"),
    "clipped": ("off_spec", "{} is clipped: widen its range"),
}


@dataclass(slots=True)
class Sensors:
    """The source that carries each signal, where it is wired and has delivered."""

    current: SourceProcessor | None = None
    voltage: SourceProcessor | None = None
    torque: SourceProcessor | None = None
    flux: SourceProcessor | None = None
    vibration: SourceProcessor | None = None

    @property
    def vibration_spectrum(self) -> VibrationSpectrum | None:
        analyzer = self.vibration and self.vibration.vibration
        return analyzer.spectrum if analyzer else None

    @property
    def lead(self) -> SourceProcessor | None:
        """The current's source if it has a run state, else the flux's if it has one, else None."""
        if self.current and self.current.state:
            return self.current
        return self.flux if self.flux and self.flux.state else None


def drain_sensor_faults(sources: Iterable[SourceProcessor], features: FeatureSet) -> None:
    """Move the sensor faults that `sources` have gathered since the last call into `features`.

    They become `problems`, and may clear `has_valid_sensors` or set `has_failed_current`.
    """
    for source in sources:
        for role, fault in sorted(source.sensor_faults):
            monitor, message = SENSOR_FAULTS[fault]
            features.has_valid_sensors &= fault in CORRECTED_FAULTS
            if monitor == "failure" and role in CURRENTS:
                features.has_failed_current = True
            elif features.state == "running":
                monitor = "off_spec"
            elif fault == "dead" and features.state != "no_signal":
                continue  # A stopped motor leaves nothing to measure.
            features.problems[message.format(role)] = monitor
        source.sensor_faults.clear()
