% rebase("paper", title=node)
<p class="muted">Motor condition report, {{formatting.format_local_time(period.since)}} to {{formatting.format_local_time(period.until)}}</p>
<h1><span>{{node}}</span> <small>{{condition_counts}} at the end</small></h1>
% include("readings", readings=totals)
<table class="cards plant">
<thead><tr><th>Motor</th><th>Condition at the end</th><th>Trend, and its warning limit</th><th class="number">Time monitored</th><th class="number">Hours run</th><th class="number">Starts</th><th class="number">kWh</th></tr></thead>
<tbody>
% for summary in motors:
  % last = summary.last
<tr>
  <th class="wide">{{summary.name}}<small>{{summary.motor.description or ""}}</small></th>
  <td class="wide"><span class="badge {{summary.condition}}">{{formatting.SYMBOLS[summary.condition]}} {{summary.condition}}</span>
    {{"; ".join(map(formatting.format_fault_with_location, last.faults)) if last else ""}}
    % if summary.worst and summary.worst != summary.condition:
    <b class="{{summary.worst}}">earlier {{summary.worst}}</b>
    % end
    % if summary.significant_increases and not (last and last.faults):
    <b class="warning">↑ rising</b>
    % end
    % if not last:
    <small>No verdict in this period</small>
    % elif summary.is_stale:
    <small>No verdict since {{formatting.format_local_time(last.time)}}</small>
    % elif last.state != "running":
    <small>{{formatting.format_identifier(last.state).capitalize()}}{{f"; {summary.last_running.condition} when last running" if summary.last_running else ""}}</small>
    % end
    % if last:
    <small>{{formatting.format_checked_count(summary.faults_checked, fault_count)}}</small>
    % end
  </td>
  <td class="wide">\\
  % for sparkline in summary.trends[:1]:
    % include("spark", sparkline=sparkline)
  % end
</td>
  <td class="number" data-head="Monitored">{{formatting.format_percent(summary.monitored_fraction)}}</td>
  <td class="number" data-head="Hours">{{formatting.format_total(summary.run_hours)}}</td>
  <td class="number" data-head="Starts">{{formatting.format_total(summary.starts)}}</td>
  <td class="number" data-head="kWh">{{formatting.format_total(summary.energy_kwh)}}</td>
</tr>
% end
</tbody>
</table>

% detailed_motors = [summary for summary in motors if summary.has_details]
% if detailed_motors:
<h2>Alarms, forecasts and notes</h2>
% end
% for summary in detailed_motors:
<section class="motor-details">
<h3>{{summary.name}} <small>{{" · ".join(filter(None, [summary.motor.description, formatting.format_nameplate(summary.motor)]))}}</small></h3>
  % for fault in summary.last.faults if summary.last else ():
    % include("fault", fault=fault, notes=[f"as of {formatting.format_local_time(summary.last.time)}"], shelved=False, indicators={})
  % end
  % if summary.last and summary.last.time_to_limit_s:
    % include("forecast", forecast=summary.last.time_to_limit_s)
  % end
  % for change in summary.significant_increases:
<p><b class="warning">↑ {{formatting.get_indicator_title(change.indicator)}} {{change.delta_text}}</b>: {{formatting.format_indicator(change.indicator, change.earlier, change.unit)}} in the first tenth of its running time, and {{formatting.format_indicator(change.indicator, change.now, change.unit)}} in the last. The warning limit is {{formatting.format_indicator(change.indicator, change.warning, change.unit)}}.</p>
  % end
  % if len(summary.trends) > 1:
<div class="readings">
    % for sparkline in summary.trends:
  <div class="sparks">
      % include("spark", sparkline=sparkline)
  </div>
    % end
</div>
  % end
  % changes = [event for event in summary.alarms if event.change in ("raised", "escalated", "eased", "cleared", "disabled")]
  % if len(changes) > 10:
<p class="muted">Raised {{summary.raised_count}} times. The last ten changes:</p>
  % end
  % entries = [(e.time, f"{formatting.get_fault_title(e.fault)} {e.change}{f' ({e.level})' if e.level else ''}", "" if e.change == "cleared" else formatting.format_event_detail(e.detail)) for e in changes[-10:]]
  % entries += [(e.time, *formatting.format_plant_event(e)) for e in summary.actions]
  % for time, headline, detail in sorted(entries):
<div class="event dated"><time>{{formatting.format_local_time(time)}}</time><b>{{headline}}</b><span>{{detail}}</span></div>
  % end
</section>
% end

% if groups:
<h2>Similar motors compared</h2>
<p class="muted">Median indicators over the last tenth of the running time. ↑ marks one that is significantly above its group's median.</p>
% end
% for group in groups:
<h3>{{group.title}}</h3>
<div class="scroll">
<table>
<thead><tr><th>Motor</th><th class="number">Mean current</th>
  % for name in group.indicators:
  <th class="number">{{formatting.get_indicator_title(name)}}</th>
  % end
</tr></thead>
<tbody>
  % for summary in group.motors:
<tr><th>{{summary.name}}</th><td class="number">{{formatting.format_number(summary.current_a, "A")}}</td>
    % for name in group.indicators:
      % is_outlier, reading = (summary.name, name) in group.outliers, summary.indicators.get(name)
  <td class="number{{' warning' if is_outlier else ''}}">{{"↑ " if is_outlier else ""}}{{formatting.format_indicator(name, reading.value, reading.unit) if reading else "n/a"}}</td>
    % end
</tr>
  % end
</tbody>
</table>
</div>
% end

% if gaps:
<h2>Not checked for most of the running time</h2>
<ul class="unassessed">
  % for (fault_type, reason), names in gaps.items():
  <li><b>{{formatting.get_fault_title(fault_type)}}:</b> {{reason}}. <i>{{"Every motor" if len(names) == len(motors) > 1 else ", ".join(names)}}</i></li>
  % end
</ul>
% end
