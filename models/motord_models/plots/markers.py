"""Assigns each indicator reading to the plot that displays it."""

from collections import defaultdict

from motord_models.decision.finding import Findings
from motord_models.detectors.registry import FAULTS, INDICATORS
from motord_models.plots.data import Marker

Markers = defaultdict[str, tuple[Marker, ...]]
"""Markers by plot name."""


def group_markers_by_plot(findings: Findings) -> Markers:
    """Return a marker for each indicator result in `findings`, by plot name.

    An indicator without a `marker` goes to its sensor's plot. A user's model has no markers.
    """
    markers: Markers = defaultdict(tuple)
    for fault, finding in findings.items():
        for result in finding.results:
            spec, location = result.spec, result.estimate.location
            is_built_in = fault in FAULTS and spec.name in INDICATORS
            # A supporting indicator is drawn only if its spec names a plot.
            has_plot = spec.marker or spec.role != "supporting"
            if is_built_in and has_plot and not result.is_unproven:
                plot_name, label = spec.marker or (spec.sensor, spec.title)
                label = spec.location_labels.get(location or "", label)
                limits = result.threshold.warning, result.threshold.alarm
                markers[plot_name] += (
                    Marker(fault, label, result.to_evidence(), *limits, location),
                )
    return markers
