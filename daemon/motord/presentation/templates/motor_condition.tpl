% verdict = motor.verdict
<div id="condition" class="{{'stale' if motor.stale else verdict and verdict.state}}" data-live>
<nav><a href="./">‹ All motors</a></nav>
<h1><span>{{motor.name}}</span> <span class="badge {{motor.condition}}">{{formatting.SYMBOLS[motor.condition]}} {{motor.condition}}</span>
% if verdict and verdict.state == "running" and not motor.stale:
<small>{{formatting.format_coverage(verdict)}}</small>
% end
</h1>
% if motor.subtitle:
<p class="about">{{motor.subtitle}}</p>
% end
% if not verdict:
<p>Waiting for the first verdict.</p>
% else:
  % if motor.stale:
<p class="notice" role="alert">Stale: {{get("stale_reason") or f"no verdict since {formatting.format_local_time(verdict.time)}"}}. The data below is out of date.</p>
  % end
  % if verdict.condition == "unknown" and verdict.unknown_reason and not motor.stale:
<p>Unknown: {{verdict.unknown_reason}}</p>
  % end
  % if motor.recording_age:
<p>Result from {{motor.recording_age}}.</p>
  % end
  % if motor.last_run and not motor.stale:
<p>{{formatting.format_last_run(motor.last_run)}}.</p>
  % end
  % for fault in motor.faults:
    % alarm = motor.get_alarm_state(fault)
    % notes = [f"raised {formatting.format_local_time(alarm.raised_at)}"] if alarm.raised_at else []
    % notes.append("acknowledged" if alarm.acknowledged else "not acknowledged")
    % notes += [f"shelved until {formatting.format_local_time(alarm.shelved_until)}"] if alarm.shelved_until else []
    % include("fault", fault=fault, notes=notes, shelved=alarm.shelved_until, indicators=verdict.indicators)
  % end
  % for fault_type, alarm in motor.cleared_unacknowledged_alarms.items():
<p class="missed"><b>! {{formatting.get_fault_title(fault_type)}}</b> was raised {{formatting.format_local_time(alarm.raised_at)}}, and cleared before anyone acknowledged it.</p>
  % end
  % if forecast := verdict.time_to_limit_s:
    % include("forecast", forecast=forecast)
  % end
% end
</div>
