% if session:
  % url = f"action?name={quote(motor.name)}&action="
  % is_out_of_service = motor.verdict and motor.verdict.monitor == "function_check"
  % faults = {fault.type: fault for fault in motor.faults}
  % open_alarms = {fault_type: alarm for fault_type, alarm in motor.alarms.items() if alarm.active or alarm.shelved_until or fault_type in motor.cleared_unacknowledged_alarms}
<form class="actions" method="post">
  <input type="hidden" name="csrf_token" value="{{session.csrf_token}}">
  <div class="fields">
    <label class="wide">Note, saved with the action <textarea name="note" rows="1" maxlength="500"></textarea></label>
    <label>Shelve for <select name="duration_s"><option value="3600">1 hour</option><option value="28800" selected>8 hours</option><option value="86400">1 day</option><option value="604800">7 days</option><option value="2592000">30 days</option></select></label>
  </div>
  <p>
    <button formaction="{{url}}note">Add note</button>
    <button formaction="{{url}}capture">Capture waveform</button>
    <button formaction="{{url}}repaired">Repaired</button>
    <button formaction="{{url}}{{'in_service' if is_out_of_service else 'out_of_service'}}">{{"Back in service" if is_out_of_service else "Out of service"}}</button>
  </p>
  % for fault_type, alarm in open_alarms.items():
    % fault_url = f"action?name={quote(motor.name)}&fault={quote(fault_type)}&action="
  <p><b>{{formatting.get_fault_title(fault_type)}}</b>
    <button formaction="{{fault_url}}acknowledge"{{"" if alarm.raised_at and not alarm.acknowledged else " disabled"}}>Acknowledge</button>
    <button formaction="{{fault_url}}{{'unshelve' if alarm.shelved_until else 'shelve'}}">{{"Unshelve" if alarm.shelved_until else "Shelve"}}</button>
    % if alarm.active and can_accept_fault(fault_type):
    <button formaction="{{fault_url}}accept">Accept as normal</button>
    % end
    % if alarm.active and (fault_type not in faults or is_latched(faults[fault_type])):
    <button formaction="{{fault_url}}end">End alarm</button>
    % end
  </p>
  % end
</form>
% end
