% rebase("frame", title=f"{motor.name}: {motor.condition}", has_charts=True)
% verdict = motor.verdict
% include("motor_condition")
<div id="actions" data-live>
% include("actions")
</div>
<div id="evidence" class="charts"></div>
% include("motor_readings")

<h2>Spectra</h2>
<div id="spectra" class="charts"></div>
<h2>Signals</h2>
<div id="signals" class="charts"></div>

<h2>Alarm history</h2>
<div id="history" data-live>
% for event in events:
  <div class="event">
    <time>{{formatting.format_local_time(event.time)}}</time>
    <span><b>{{formatting.get_fault_title(event.fault)}}</b> {{event.change}}{{f" ({event.level})" if event.level else ""}}</span>
    <span class="muted">{{formatting.format_event_detail(event.detail)}}</span>
    <span>
    % for name in event.captures:
      % if name in stored_captures:
      <a href="captures/{{quote(name)}}" title="{{name}}" download>Download capture</a>
      % else:
      <i>Capture not on disk</i>
      % end
    % end
    </span>
  </div>
% end
% if not events:
  <p class="muted">No alarms so far.</p>
% end
</div>

% for element_id, heading, section_events in ("notes", "Notes and actions", actions), ("events", "Starts, stops and dips", running_events):
<h2>{{heading}}</h2>
<div id="{{element_id}}" data-live>
  % if element_id == "notes" and actions and not session:
  <p class="muted">Notes and user names are shown only after a login.</p>
  % end
  % for event in section_events:
    % headline, detail = formatting.format_plant_event(event)
  <div class="event dated"><time>{{formatting.format_local_time(event.time)}}</time><b>{{headline}}</b><span>{{detail}}</span></div>
  % end
  % if not section_events:
  <p class="muted">None so far.</p>
  % end
</div>
% end

<h2>Signature</h2>
<div id="signature" data-live>
% include("signature")
</div>

<h2>Trends
  <select id="span" aria-label="Span of the trends">
  % for span in spans:
    <option>{{span}}</option>
  % end
  </select>
</h2>
<p id="no-forecast" class="muted" data-live>{{f"No forecast ({formatting.format_identifier(verdict.no_forecast_reason)})." if verdict and verdict.no_forecast_reason else ""}}</p>
<div id="trends" class="charts small"></div>
