import logging

from motord import log


def create_log_record(message, **extra):
    return logging.makeLogRecord({"msg": message, "levelname": "WARNING", **extra})


def test_formatter_escapes_newlines_and_control_characters():
    formatter = log.LineFormatter(as_json=False, to_journal=True)
    assert formatter.format(create_log_record("a\n<0>b\x1b[2J")) == r"<4>a\n<0>b\x1b[2J"


def test_rate_limit_suppresses_and_counts_repeats_per_source(monkeypatch):
    monkeypatch.setattr(log.time, "monotonic", lambda: now)
    rate_limit, now = log.RateLimitFilter(), 0
    assert sum(rate_limit.filter(create_log_record("gap", source="a")) for _ in range(100)) == 10
    assert rate_limit.filter(create_log_record("gap", source="b"))
    assert all(
        rate_limit.filter(create_log_record("alarm", motor="m", fault="bearing"))
        for _ in range(100)
    )
    now = 61
    assert rate_limit.filter(next_record := create_log_record("gap", source="a"))
    assert next_record.getMessage() == "gap (90 similar suppressed)"
