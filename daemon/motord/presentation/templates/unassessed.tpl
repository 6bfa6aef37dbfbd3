% if reasons:
<h2>{{heading}}</h2>
<ul class="unassessed">
  % for reason, faults in formatting.format_unassessed_faults(reasons).items():
  <li><b>{{faults}}:</b> {{reason}}</li>
  % end
</ul>
% end
