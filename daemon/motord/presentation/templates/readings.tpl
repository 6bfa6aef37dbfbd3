<dl class="readings">
% for label, reading in readings.items():
  <div><dt>{{label}}</dt><dd>{{reading}}</dd></div>
% end
</dl>
