% verdict = motor.verdict
<div id="readings" data-live>
% if verdict:
  % if verdict.monitor != "normal":
<p class="notice">⚙ Monitor {{formatting.format_identifier(verdict.monitor)}}: {{"; ".join(verdict.monitor_reasons)}}</p>
  % end
  % include("readings", readings={"State": formatting.format_identifier(verdict.state)} | formatting.format_readings(verdict.measurements))
  % clear = formatting.list_clear_faults(verdict)
  % if clear and not motor.stale:
<h2>Checked and clear</h2>
<p>{{", ".join(clear)}}</p>
  % end
  % if verdict.accepted and not motor.stale:
<h2>Present, and accepted</h2>
<p>{{", ".join(map(formatting.get_fault_title, verdict.accepted))}}</p>
  % end
  % include("unassessed", heading="Checked in part", reasons=verdict.select_reasons("checked_in_part"))
  % include("unassessed", heading="Not assessed", reasons=verdict.select_reasons("not_checked"))
  % for time, faults in formatting.group_faults_by_assessment_time(motor.last_assessed).items():
<p class="muted">{{f"Last assessed {time}" if time else "Never assessed"}}: {{faults}}</p>
  % end
% end
</div>
