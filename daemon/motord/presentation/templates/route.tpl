% rebase("paper", title=title)
<p class="muted">Route report{{f", compared with {reference_name}" if reference_name else ""}}</p>
<h1><span>{{title}}</span> <small>{{condition_counts}}</small></h1>
<table class="cards">
<thead><tr><th>Recording</th><th>Condition</th><th>Finding</th></tr></thead>
<tbody>
% for entry in entries:
<tr>
  <th>{{entry.file}}<small>{{entry.account.subject.description or "" if entry.account else ""}}</small></th>
  <td><span class="badge {{entry.condition}}">{{formatting.SYMBOLS[entry.condition]}} {{entry.condition}}</span></td>
  <td class="wide">
  % for episode in entry.episodes:
    <b>{{formatting.format_fault_with_location(episode.worst)}}.</b> {{formatting.format_evidence(episode.worst.evidence[0], episode.worst.location)}}. {{episode.worst.advice}}<br>
  % end
  % for change in entry.significant_increases:
    <b class="warning">↑ {{formatting.get_indicator_title(change.indicator)}} {{change.delta_text}}</b><br>
  % end
    <small>{{"; ".join(filter(None, [entry.account and entry.account.coverage_text, *entry.remarks]))}}</small>
  </td>
</tr>
% end
</tbody>
</table>
% for entry in entries:
  % if entry.changes and (entry.significant_increases or entry.episodes):
<section>
<h2>{{entry.file}}</h2>
    % include("changes", changes=entry.changes)
</section>
  % end
% end
