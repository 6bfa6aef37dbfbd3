% conditions = [motor.condition for motor in motors]
% counts = {name: conditions.count(name) for name in dict.fromkeys(conditions)}
% rebase("frame", title=f"{counts[conditions[0]]} {conditions[0]} · {now.node}", has_charts=False)
<div id="overview" data-live>
<h1>Motors <small>{{", ".join(f"{count} {name}" for name, count in counts.items())}}</small></h1>
<div class="motors">
  <div class="column-headers"><span>Condition</span><span>Motor</span><span>Finding</span><span>Time to limit</span></div>
% for motor in motors:
  % include("motor_row", motor=motor, url=f"motor?name={quote(motor.name)}")
% end
</div>
</div>
