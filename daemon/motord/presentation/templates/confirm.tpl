% rebase("frame", title="Confirm")
<nav><a href="{{back_url}}">‹ Cancel</a></nav>
<h1>{{motor_name}}: {{formatting.get_fault_title(command.fault) if command.fault else "mark as"}} {{formatting.EVENT_LABELS[command.action]}}?</h1>
<form class="actions" method="post" action="action">
  % for key, value in {"csrf_token": session.csrf_token, "name": motor_name, "action": command.action, "fault": command.fault or "", "confirmed": "yes"}.items():
  <input type="hidden" name="{{key}}" value="{{value}}">
  % end
  <p>{{effect}} This cannot be undone.</p>
  <label>Note <textarea name="note" rows="2" maxlength="500">{{command.note or ""}}</textarea></label>
  <p><button>Confirm</button></p>
</form>
