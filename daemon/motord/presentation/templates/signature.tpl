% if signature.lines:
<p class="muted">The driven machine's baseline spectral peaks, at {{formatting.format_number(signature.supply_hz, "Hz")}}{{f" and {formatting.format_number(signature.amps, 'A')}" if signature.amps else ""}}. A fault is raised when a peak grows.</p>
<table class="narrow">
<thead><tr><th>Peak</th><th class="number">Frequency</th><th class="number">Order (× running speed)</th><th class="number">Baseline level</th></tr></thead>
<tbody>
  % for peak in signature.lines:
<tr>
  <td>{{formatting.format_identifier(peak.location or "unnamed").capitalize()}} <i>{{"accepted" if peak.accepted else ""}}</i></td>
  <td class="number">{{formatting.format_number(peak.frequency_hz, "Hz")}}</td>
  <td class="number">{{formatting.format_number(peak.shaft_order)}}</td>
  <td class="number">{{formatting.format_number(peak.level_db, "dB")}}</td>
</tr>
  % end
</tbody>
</table>
% else:
<p class="muted">{{"The driven machine has no spectral peaks." if signature.supply_hz else "Not learned yet."}}</p>
% end
% for level in signature.accepted:
<p><b>{{formatting.get_fault_title(level.fault)}}</b> is accepted as normal up to this level. {{formatting.get_indicator_title(level.indicator)}}: {{formatting.format_indicator(level.indicator, level.value, level.unit)}}.</p>
% end
