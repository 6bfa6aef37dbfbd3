import json
import re
import subprocess
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

from motord.messages.status import AlarmState
from motord_models.detectors.registry import INDICATORS
from motord_models.measurements import Measurements
from motord_models.results import Indicator
from tests.broker import find_free_port, wait_until
from tests.daemon.outputs.web.fake_service import (
    INJECTION_TEXT,
    create_motor_status,
    create_verdict,
    fetch_path,
)

PROMETHEUS_DIRECTORY = Path(__file__).parents[4] / "deploy" / "prometheus"


def run_promtool(*args, **options):
    result = subprocess.run(["promtool", *args], capture_output=True, **options)
    assert result.returncode == 0, (result.stdout + result.stderr).decode()


def scrape_metrics(url):
    """Return the samples of `/metrics`, keyed by (name, *label values in order of label name).

    Asserts that each motord sample has the `node` label, and omits it from the key.
    """
    families = list(text_string_to_metric_families(fetch_path(url, "/metrics").body.decode()))
    for family in families:
        for sample in family.samples if family.name.startswith("motord_") else ():
            assert sample.labels.pop("node") == "line-3"
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_pass_promtool_and_preserve_special_characters(service_view, url):
    service_view.motors = {
        INJECTION_TEXT: create_motor_status(create_verdict("alarm", INJECTION_TEXT))
    }
    run_promtool("check", "metrics", input=fetch_path(url, "/metrics").body)
    assert scrape_metrics(url)["motord_fault_active", INJECTION_TEXT, "alarm", INJECTION_TEXT] == 1


def test_metric_values_match_snapshot(service_view, url):
    service_view.motors = {
        "pump": create_motor_status(
            create_verdict("warning"), rotor_bar=AlarmState(shelved_until="soon")
        )
    }
    expected = {
        ("motord_condition", "warning", "pump"): 1,
        ("motord_condition", "healthy", "pump"): 0,
        ("motord_fault_shelved", "rotor_bar", "pump"): 1,
        ("motord_indicator_decibels", "rotor_bar", "rotor_line", "pump"): -50,
        ("motord_indicator_limit_decibels", "rotor_line", "alarm", "pump"): -40,
        ("motord_time_to_limit_seconds", "low", "rotor_line", "pump"): 3600,
        ("motord_source_gaps_total", "daq"): 2,
        ("motord_outbox_verdicts",): 7,
        ("motord_verdict_latency_seconds_bucket", "0.01"): 3,
    }
    assert expected.items() <= scrape_metrics(url).items()


def test_usage_counters_are_exported_for_stale_verdict(service_view, url):
    usage_verdict = replace(
        create_verdict(), measurements=Measurements(run_hours=2, starts=0, energy_kwh=0.5)
    )
    service_view.motors = {"pump": create_motor_status(usage_verdict, valid_for_s=-1)}
    run_promtool("check", "metrics", input=fetch_path(url, "/metrics").body)
    names = "run_seconds", "starts", "energy_joules"
    samples = scrape_metrics(url)
    assert [samples[f"motord_{name}_total", "pump"] for name in names] == [7200, 0, 1.8e6]


def test_stale_motor_is_unknown_and_has_no_indicators(service_view, url):
    service_view.motors = {"pump": create_motor_status(create_verdict(), valid_for_s=-1)}
    samples = scrape_metrics(url)
    assert samples["motord_condition", "unknown", "pump"] == 1
    assert not any(name.startswith(("motord_indicator", "motord_current")) for name, *_ in samples)


def test_alert_rules_are_valid_and_reference_existing_metrics(service_view, url):
    run_promtool("check", "config", PROMETHEUS_DIRECTORY / "prometheus.yml")
    service_view.motors = {"pump": create_motor_status(create_verdict("alarm"))}
    referenced_metrics = set(
        re.findall(r"motord_\w+", (PROMETHEUS_DIRECTORY / "motord.rules.yml").read_text())
    )
    assert referenced_metrics <= {name for name, *_ in scrape_metrics(url)}


def test_alert_rules_fire_for_unshelved_alarm_and_monitor_failure():
    run_promtool("test", "rules", Path(__file__).with_name("alerts.yml"))


@pytest.fixture
def instrumented_view(service_view):
    """A view of one motor in alarm, with ia and ic wired, every measurement and every indicator."""
    measurements = Measurements(
        current_a=(1.5, 1.7), speed_rpm=1440, power_kw=0.75, vibration_g=2, vibration_mm_s=4.5
    )
    indicators = {name: Indicator("rotor_bar", 1, 2, 3, i.unit) for name, i in INDICATORS.items()}
    verdict = create_verdict("alarm", measurements=measurements, indicators=indicators)
    service_view.motors = {"pump": create_motor_status(verdict)}
    service_view.snapshot_overrides = {
        "roles": {"pump": ("ia", "ic")},
        "asset_tags": {"pump": "WW-0412"},
        "descriptions": {"pump": INJECTION_TEXT},
    }


def test_measurements_and_identity_are_exported_in_base_units(instrumented_view, url):
    run_promtool("check", "metrics", input=fetch_path(url, "/metrics").body)
    expected = {
        ("motord_motor_info", "WW-0412", INJECTION_TEXT, "pump"): 1,
        ("motord_current_amperes", "pump", "A"): 1.5,
        ("motord_current_amperes", "pump", "C"): 1.7,
        ("motord_speed_rpm", "pump"): 1440,
        ("motord_power_watts", "pump"): 750,
        ("motord_vibration_meters_per_second", "pump"): 0.0045,
        ("motord_vibration_meters_per_second_squared", "pump"): 19.6133,
    }
    samples = scrape_metrics(url)
    assert {key: samples[key] for key in expected} == pytest.approx(expected)
    assert ("motord_current_amperes", "pump", "B") not in samples


@pytest.mark.slow
def test_every_dashboard_query_returns_data_from_prometheus(instrumented_view, url, tmp_path):
    dashboard = json.loads((PROMETHEUS_DIRECTORY.parent / "grafana/motord.json").read_text())
    queries = [
        re.sub(r"\$(node|motor)", ".*", target["expr"])
        for panel in dashboard["panels"]
        for target in panel["targets"]
    ]
    assert len(queries) > 10
    job = {"job_name": "motord", "static_configs": [{"targets": [urlsplit(url).netloc]}]}
    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{find_free_port()}"

    def run_query(query):
        try:
            response = fetch_path(
                f"http://{address}", f"/api/v1/query?{urlencode({'query': query})}"
            )
        except OSError:
            return None
        return response.status == 200 and json.loads(response.body)["data"]["result"]

    command = [
        *("prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"),
        *(f"--web.listen-address={address}", "--scrape.discovery-reload-interval=100ms"),
    ]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as prometheus:
        try:
            wait_until(lambda: run_query("motord_condition"), "the first scrape", 60)
            assert [query for query in queries if not run_query(query)] == []
        finally:
            prometheus.kill()
