"""Everything that the sensors show at one moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from motord_models.features.load import Load
from motord_models.features.operating_point import OperatingPoint
from motord_models.features.spectral.analyzer import Spectra
from motord_models.features.spectral.start import StartPattern
from motord_models.features.spectral.tones import Tone
from motord_models.features.wideband import Sensor, WidebandSpectrum
from motord_models.features.winding.change_point import WindingFeatures
from motord_models.features.winding.supply_unbalance import SupplyUnbalance
from motord_models.measurements import Measurements
from motord_models.motor import Motor
from motord_models.reasons import Reason
from motord_models.results import Monitor, State


@dataclass(slots=True)
class Harmonic:
    level_db: float
    frequency_hz: float


@dataclass(slots=True)
class FeatureSet:
    """Only the extractor writes to it. None stands for what cannot be measured now."""

    motor: Motor
    time_s: float = 0.0
    """Of signal so far, by the leading source's sample count."""
    state: State = "running"
    idle_reason: Reason | None = None
    """Why no fault can be assessed, as when the motor is stopped."""
    is_shed: bool = False
    """The spectra are skipped, because the computer is overloaded."""
    problems: dict[str, Monitor] = field(default_factory=dict)
    has_failed_current: bool = False
    has_valid_sensors: bool = False
    """No sensor has a fault that would spoil a baseline."""
    measurements: Measurements = field(default_factory=Measurements)
    point: OperatingPoint | None = None

    supply_hz: float | None = None
    on_drive: bool = False
    load: Load | None = None
    torque_nm: float | None = None
    lag_rad: float | None = None
    """Of the current behind the voltage."""
    voltage_range: tuple[float, float] | None = None
    """The lowest and the highest second of the last ten, over `rated_volts`."""
    clipped: tuple[str, ...] = ()
    """Which of "current" and "flux" are."""
    scales_disagree: bool = False

    winding: WindingFeatures | None = None
    supply_unbalance: SupplyUnbalance | None = None
    lost_phase: int | None = None
    lost_steps: int = 0
    """For how long it has been lost."""
    phase_deficit: float | None = None
    flux_third: Harmonic | None = None

    spectra: Spectra = field(default_factory=Spectra)
    wideband: Mapping[Sensor, WidebandSpectrum] = field(default_factory=dict)
    start: StartPattern | None = None
    vibration_shaft_hz: float | None = None
    """By which its components are sought: measured, or else from `rpm` or the nameplate."""
    tones: Sequence[Tone] = ()

    @property
    def may_be_vector_drive(self) -> bool:
        """Whether the motor is on a VFD that is not configured as V/f.

        A vector drive's current loop moves fast components out of the currents.
        """
        return self.on_drive and self.motor.supply != "drive"
