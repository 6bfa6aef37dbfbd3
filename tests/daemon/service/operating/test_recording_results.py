"""The last result of a `directory` source during a capture, a rename and a disabled fault."""

import pytest

from motord.config import Config
from motord.messages.payloads import MotorCommand
from motord_drivers.errors import InputError
from motord_drivers.files import open_recording
from tests.broker import wait_until
from tests.daemon.acquisition.test_source_types import create_directory_tables, save_seconds
from tests.daemon.daemon_process import create_config_table, create_motor_table
from tests.daemon.in_process_service import run_service


def test_result_follows_renames_and_service_problems_until_fault_is_off(tmp_path, run_command):
    (records := tmp_path / "records").mkdir()
    save_seconds(records / "trip.motord", *[True] * 4)
    tables = create_directory_tables(records)
    with run_service(tmp_path, **tables) as service:

        def reload_motors(**motors):
            table = create_config_table(state_dir=tmp_path / "state", **tables | {"motors": motors})
            service.reload(lambda: Config.model_validate(table))
            assert service.view.get_snapshot().motors.keys() == motors.keys()

        def wait_for_verdict(motor, predicate):
            def find_verdict():
                verdict = service.view.get_snapshot().motors[motor].verdict
                return verdict if verdict and predicate(verdict) else None

            return wait_until(find_verdict, f"a verdict of {motor}", 30)

        recorded_at = wait_for_verdict("pump", lambda verdict: verdict.faults).time
        assert run_command("capture", "pump", "--out", tmp_path / "copy.motord").exit_code == 0
        assert open_recording(tmp_path / "copy.motord").rate_hz == 2000

        reload_motors(fan=create_motor_table())
        service.recorder.is_fallback_config = True
        verdict = wait_for_verdict("fan", lambda verdict: verdict.monitor == "maintenance_required")
        assert (verdict.motor, verdict.time) == ("fan", recorded_at)

        # Two candidates on the same channels prevent an automatic rename.
        reload_motors(spare=create_motor_table(), other=create_motor_table())
        with pytest.raises(InputError, match="no longer in the config"):
            service.view.submit_command("fan", MotorCommand(action="note", note="text"), "test")
        assert run_command("rename", "fan", "spare").exit_code == 0
        verdict = wait_for_verdict("spare", lambda verdict: verdict.faults)
        assert (verdict.motor, verdict.time) == ("spare", recorded_at)
        assert verdict.monitor != "maintenance_required"

        reload_motors(spare=create_motor_table(off=["phase_loss"]))
        wait_for_verdict("spare", lambda verdict: verdict.condition == "unknown")
