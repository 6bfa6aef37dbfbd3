<table>
<thead><tr><th>Indicator</th><th class="number">Earlier</th><th class="number">Now</th><th class="number">Change</th><th class="number optional">Warning limit</th></tr></thead>
<tbody>
% for change in filter(lambda item: item.has_changed, changes):
<tr>
  <td>{{formatting.get_indicator_title(change.indicator)}}</td>
  <td class="number">{{formatting.format_indicator(change.indicator, change.earlier, change.unit)}}</td>
  <td class="number">{{formatting.format_indicator(change.indicator, change.now, change.unit)}}</td>
  <td class="number{{' warning' if change.has_risen else ''}}">{{"↑ " if change.has_risen else ""}}{{change.delta_text}}</td>
  <td class="number optional">{{formatting.format_indicator(change.indicator, change.warning, change.unit)}}</td>
</tr>
% end
</tbody>
</table>
