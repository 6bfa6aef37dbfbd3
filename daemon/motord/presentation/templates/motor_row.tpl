  % verdict = motor.verdict
  <a class="motor {{motor.condition}}{{' stale' if motor.stale else ''}}{{' shelved' if motor.is_shelved else ''}}" href="{{url}}">
    <span><span class="badge {{motor.condition}}">{{formatting.SYMBOLS[motor.condition]}} {{motor.condition}}</span></span>
    <span class="name"><b>{{f"{node} / " if get("node") else ""}}{{motor.name}}</b><small>{{motor.subtitle}}</small></span>
    <span class="finding">
    % for fault in motor.faults:
      % alarm = motor.get_alarm_state(fault)
      % notes = [f"shelved until {formatting.format_local_time(alarm.shelved_until)}" if alarm.shelved_until else "acknowledged" if alarm.acknowledged else "not acknowledged"]
      % notes += [f"raised {formatting.format_local_time(alarm.raised_at)}"] if alarm.raised_at and not alarm.shelved_until else []
      % notes += [f"not measured for {formatting.format_duration(fault.unmeasured_s)}"] if is_latched(fault) else []
      <span class="{{'' if alarm.acknowledged or alarm.shelved_until else 'new'}}">{{formatting.format_fault_with_location(fault)}} <i>{{", ".join(notes)}}</i></span>
    % end
    % for fault_type, alarm in motor.cleared_unacknowledged_alarms.items():
      <span class="new">! {{formatting.get_fault_title(fault_type)}} <i>cleared but not acknowledged, raised {{formatting.format_local_time(alarm.raised_at)}}</i></span>
    % end
    % if motor.recording_age:
      <i>From {{motor.recording_age}}</i>
    % end
    % if get("stale_reason"):
      <i>Stale: {{stale_reason}}</i>
    % elif not verdict:
      <i>Waiting for the first verdict</i>
    % elif motor.stale:
      <i>Stale: no verdict since {{formatting.format_local_time(verdict.time)}}</i>
    % elif verdict.monitor != "normal":
      <i>⚙ Monitor {{formatting.format_identifier(verdict.monitor)}}: {{"; ".join(verdict.monitor_reasons)}}{{f"; {formatting.format_coverage(verdict)}" if motor.condition == "healthy" else ""}}</i>
    % elif verdict.state != "running":
      <i>{{formatting.format_identifier(verdict.state).capitalize()}}{{f". {formatting.format_last_run(motor.last_run)}" if motor.last_run and not motor.faults else ""}}</i>
    % elif not motor.faults:
      <i>Running; {{formatting.format_coverage(verdict)}}{{f"; {verdict.unknown_reason}" if verdict.unknown_reason else ""}}</i>
    % end
    </span>
    % if get("node"):
    <span class="measurements">{{"" if motor.stale or not verdict else ", ".join(formatting.format_readings(verdict.measurements).values())}}</span>
    % else:
    % forecast = verdict and verdict.time_to_limit_s
    <span class="time-to-limit">{{f"{formatting.format_duration(forecast.low)} to {formatting.format_duration(forecast.high)}" if forecast else ""}}</span>
    % end
  </a>
