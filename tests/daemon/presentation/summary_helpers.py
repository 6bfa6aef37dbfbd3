"""Helpers that turn verdicts into terminal summaries and HTML reports."""

import json
import re

from motord.presentation.analysis_summary import RecordingSubject
from motord.presentation.report import render_recording_report
from motord.presentation.summary_builder import SummaryBuilder
from motord.presentation.summary_text import format_summary


def create_summary_builder(verdicts, file="pump", plots=None, **subject):
    """Return a `SummaryBuilder` to which all `verdicts` have been added."""
    builder = SummaryBuilder(RecordingSubject(file, **subject), plots and (lambda: plots))
    for verdict in verdicts:
        builder.add_verdict(verdict)
    return builder


def format_verdict_summary(*verdicts):
    return format_summary(create_summary_builder(verdicts).build_summary())


def render_verdict_report(file, verdicts, plots):
    builder = create_summary_builder(verdicts, file, plots)
    return render_recording_report(builder.build_summary(), builder, plots)


def extract_charts(html):
    """Return the chart data embedded in the report `html`, by section."""
    return json.loads(re.search(r"<script>drawSections\((.*)\);</script>", html)[1])
