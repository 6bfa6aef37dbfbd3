from tests.daemon.daemon_process import create_motor_table
from tests.daemon.in_process_service import (
    VerdictCollector,
    create_unpaced_source,
    generate_currents,
    run_service,
)


def test_motor_on_delay_overrides_default(tmp_path):
    overloaded = {
        "rated_amps": 1.3,
        **{role: create_motor_table()[role] for role in ("ia", "ib", "ic")},
    }
    tables = {
        "sources": {
            "rig": create_unpaced_source((second, generate_currents(2000)) for second in range(20))
        },
        "motors": {"default": overloaded, "delayed": overloaded | {"on_delay_s": 9}},
    }
    with run_service(tmp_path, collector := VerdictCollector(), **tables):
        delayed = collector.wait_for_verdict(
            lambda verdict: verdict.faults and verdict.motor == "delayed"
        )
        default = collector.wait_for_verdict(
            lambda verdict: verdict.faults and verdict.motor == "default"
        )
    assert round(delayed.offset_s - default.offset_s) == 9 - 3
