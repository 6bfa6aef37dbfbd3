% rebase("frame", title=f"{motor.name}: {motor.condition}", has_charts=False)
% include("motor_condition")
% include("motor_readings")
<p id="node" class="muted" data-live>Node <a href="./?node={{quote(node)}}">{{node}}</a>. Its own status page has the spectra, trends and actions.</p>
