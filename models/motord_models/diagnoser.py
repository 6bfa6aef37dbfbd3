"""One motor's diagnosis. Data flows one way, and feedback is a value that the next cycle takes.

samples -> features -> residuals -> indicator results -> findings -> diagnosis
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from motord_drivers.signals import Role
from motord_models.baseline.model import Baseline
from motord_models.baseline.residuals import BaselineComparator, Residuals
from motord_models.baseline.winding import ACCEPTED_KEYS
from motord_models.decision.finding import Diagnosis, Finding, Findings, create_finding
from motord_models.decision.indicator import IndicatorResult, evaluate_indicator
from motord_models.detectors.registry import FAULTS
from motord_models.features.extractor import FeatureExtractor
from motord_models.features.feature_set import FeatureSet
from motord_models.features.usage import Usage
from motord_models.features.winding.change_point import Onset
from motord_models.feedback.acceptance import accept_evidence, apply_acceptance
from motord_models.feedback.learning import BaselineLearner, learn_before_short
from motord_models.feedback.planning import plan_analysis, plan_first_analysis
from motord_models.fusion.classifier import FaultClassifier
from motord_models.fusion.scoring import REJECTED, is_open, score_hypotheses
from motord_models.inference.onnx_model import OnnxModel
from motord_models.motor import Motor
from motord_models.reasons import CLIPPED, Reason
from motord_models.results import Evidence, Monitor
from motord_models.thresholds import resolve_thresholds

SWITCHED_OFF = create_finding([Reason("switched_off", "switched off in the config")])
WEAR_FAULTS = tuple(name for name, spec in FAULTS.items() if spec.is_wear)


class Diagnoser:
    """Give `extractor` every 0.2 s step of each source, and call `diagnose_motor` once a second."""

    def __init__(
        self,
        motor: Motor,
        roles: Mapping[str, Sequence[Role]],
        model: OnnxModel | None,
        baseline: Baseline,
        onset: Onset | None = None,
        usage: Usage | None = None,
    ) -> None:
        """Without a `model`, an indicator that has a rival stays indeterminate."""
        self.extractor, self.classifier = (
            FeatureExtractor(motor, roles, onset, usage),
            FaultClassifier(model),
        )
        self.baseline, self._motor = baseline, motor
        self._comparator, self._learner = BaselineComparator(motor), BaselineLearner()
        self._thresholds = resolve_thresholds(motor)
        self.features = FeatureSet(motor, state="no_signal")
        """The latest."""
        self._measured = self.features, Residuals(baseline)
        """From the last diagnosis of a running motor."""
        self.extractor.apply_request(plan_first_analysis(baseline))

    def diagnose_motor(
        self, *, learn: bool, shed: bool = False, active: Collection[str] = ()
    ) -> Diagnosis:
        """Extract the features, run every detector and the CNN, and return the diagnosis.

        Also sends feedback to the extractor. `learn` adds this second to the baseline, and `shed`
        skips the spectra. `active` names the faults that are already raised.
        """
        self.features = features = self.extractor.extract_features(shed=shed)
        diagnosis = Diagnosis(features.state, {}, features.problems, features.measurements)
        diagnosis.has_failed_current, diagnosis.point = features.has_failed_current, features.point
        if features.idle_reason:
            diagnosis.findings = dict.fromkeys(FAULTS, create_finding([features.idle_reason]))
            self.extractor.apply_request(plan_first_analysis(self.baseline))
            return diagnosis
        residuals = self._comparator.compare_to_baseline(features, self.baseline)
        findings: Findings = {
            fault: self._detect_fault(fault, features, residuals) for fault in FAULTS
        }
        diagnosis.open_faults = frozenset(
            [
                fault
                for fault, finding in findings.items()
                for result in finding.results
                if is_open(result)
            ]
        )
        undecided = self._list_undecided(diagnosis.open_faults, active)
        # A step is decided only once, so that cannot wait for the end of an overload.
        if diagnosis.open_faults and (not shed or _has_contested_step(findings)):
            diagnosis.probabilities, diagnosis.classifier_inputs = (
                self.classifier.classify_features(
                    features,
                    residuals,
                    is_undecided=bool(undecided) or _has_contested_step(findings),
                )
            )
        findings = score_hypotheses(
            findings, diagnosis.open_faults, diagnosis.probabilities, active
        )
        diagnosis.findings, diagnosis.problems = (
            findings,
            features.problems | _collect_problems(findings),
        )
        diagnosis.is_healthy = is_healthy(findings) and not features.has_failed_current
        self._apply_feedback(features, residuals, findings, undecided)
        if learn:
            self._learner.update_baseline(features, residuals, findings, active)
        return diagnosis

    def accept_evidence(self, fault: str, evidence: Evidence) -> None:
        """Store the level in `evidence` in the baseline, as normal for this machine.

        Also drops cached comparisons, the onset for a negative-sequence change and, unless the
        fault is `anomaly` or the baseline is trusted, the learned wideband spectra.
        """
        accept_evidence(fault, evidence, *self._measured)
        self._comparator.invalidate_results()
        if f"{fault}.{evidence.name}" in ACCEPTED_KEYS:
            self.extractor.change_points.discard_changes()
        if fault != "anomaly" and not self.baseline.is_trusted:
            self.baseline.spectra.clear()  # They are learned again, with the fault's components.

    def reset_baseline(self) -> None:
        """Discard what was learned and accepted, and every window of the motor as it was."""
        self.baseline = Baseline(revision=self.baseline.revision + 1)
        self._comparator = BaselineComparator(self._motor)
        self._measured = self.features, Residuals(self.baseline)
        self.extractor.reset_history()

    def _detect_fault(self, fault: str, features: FeatureSet, residuals: Residuals) -> Finding:
        """Run the detector of `fault`, unless switched off, and return its finding.

        Clipping and accepted levels are applied to its results.
        """
        if fault in self._motor.off:
            return SWITCHED_OFF
        items = FAULTS[fault].detect(features, residuals, self._thresholds[fault])
        if features.clipped or self.baseline.accepted:
            items = [
                item if isinstance(item, Reason) else self._qualify_result(fault, item, features)
                for item in items
            ]
        return create_finding(items)

    def _qualify_result(
        self, fault: str, result: IndicatorResult, features: FeatureSet
    ) -> IndicatorResult:
        """Return `result` evaluated again for a clipped sensor and for an accepted level."""
        if (sensor := result.spec.sensor) in features.clipped:
            estimate = replace(result.estimate, may_read_low=CLIPPED[sensor])
            clipped = evaluate_indicator(result.spec, estimate, result.threshold)
            result = replace(clipped, is_accepted=result.is_accepted)
        return apply_acceptance(fault, result, self.baseline)

    def _list_undecided(self, open_faults: Collection[str], active: Collection[str]) -> set[str]:
        """Return the open faults that more frequent windows and CNN runs could decide."""
        undecided = set(open_faults).difference(active, ["anomaly"])
        # A supply's unbalance may stand for months.
        if self.classifier.get_last_probability("stator_turn") < REJECTED:
            undecided.discard("stator_turn")
        return undecided

    def _apply_feedback(
        self,
        features: FeatureSet,
        residuals: Residuals,
        findings: Findings,
        undecided: Collection[str],
    ) -> None:
        """Send the next analysis request to the extractor, and store `features` and `residuals`.

        When an onset is decided to be a short, an empty baseline is seeded from just before it.
        """
        previous = self._measured[1].signature
        request = plan_analysis(
            residuals, findings, undecided, was_growing=bool(previous and previous.is_growing)
        )
        if request.onset_is_short and residuals.winding and residuals.winding.onset:
            learn_before_short(residuals.winding.onset.reference, self.baseline)
        self.extractor.apply_request(request)
        self._measured = features, residuals


def is_healthy(findings: Findings) -> bool:
    """Return whether the machine's own condition was measured, and nothing abnormal was found."""
    for finding in findings.values():
        if finding.is_suspect:
            return False
    return any(findings[fault].coverage == "checked" for fault in WEAR_FAULTS)


def _has_contested_step(findings: Findings) -> bool:
    """Return whether `stator_turn` has a sudden estimate with a rival, for the CNN to decide."""
    return any(
        result.estimate.is_sudden and result.estimate.rival
        for result in findings["stator_turn"].results
    )


def _collect_problems(findings: Findings) -> dict[str, Monitor]:
    """Return the monitor problems that the findings' reasons name, each as "off_spec"."""
    reasons = [reason for finding in findings.values() for reason in finding.reasons]
    return {reason.problem: "off_spec" for reason in reasons if reason.problem}
