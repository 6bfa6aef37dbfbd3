% rebase("paper", title=summary.subject.file)
% subject = summary.subject
<p class="muted">Motor condition report on {{formatting.format_duration(summary.seconds)}} of signal</p>
<h1><span>{{subject.name or subject.file}}</span> <span class="badge {{summary.condition}}">{{formatting.SYMBOLS[summary.condition]}} {{summary.condition}}</span> <small>{{summary.coverage_text}}</small></h1>
<p class="about">{{" · ".join(filter(None, [subject.description, subject.nameplate]))}}</p>
<p class="muted">{{" · ".join(filter(None, [subject.name and subject.file, subject.time_text]))}}</p>
% if summary.caveat:
<p class="missed">{{summary.caveat}}</p>
% end
% for problem, seconds in summary.problems.items():
<p class="notice">⚙ {{problem}} ({{summary.format_duration_fraction(seconds)}})</p>
% end
<noscript><p class="notice">Open this file in a browser to see the plots.</p></noscript>
% for index, episode in enumerate(summary.episodes):
  % include("fault", fault=episode.worst, notes=[episode.progression_text, episode.evidence_time_text], shelved=False, indicators={})
  % if f"episode-{index}" in sections:
<div id="episode-{{index}}" class="charts episode"></div>
  % end
% end
% if summary.unlisted_episodes:
<p class="muted">{{summary.unlisted_episodes}} less severe episodes are not listed.</p>
% end
% if changes:
<h2>Change since the earlier recording</h2>
  % include("changes")
% end
% if summary.clear_s:
<h2>Checked and clear, and for how long</h2>
<p>{{", ".join(f"{formatting.get_fault_title(fault_type)} ({formatting.format_duration(seconds).replace(' ', chr(160))})" for fault_type, seconds in summary.clear_s.items())}}</p>
% end
% if summary.accepted:
<h2>Present, and accepted</h2>
<p>{{", ".join(map(formatting.get_fault_title, summary.accepted))}}</p>
% end
% include("unassessed", heading="Checked in part", reasons=summary.select_reasons(in_part=True))
% include("unassessed", heading="Not assessed", reasons=summary.select_reasons(in_part=False))
% include("unassessed", heading="Not assessed for part of the recording", reasons=summary.partly_assessed)
% if summary.notes:
<h2>About the recording</h2>
<ul class="unassessed">
  % for note in summary.notes:
  <li>{{note}}</li>
  % end
</ul>
% end
% if readings := formatting.format_readings(summary.measurements):
<section>
<h2>Measurements, when last running</h2>
  % include("readings")
</section>
% end

<h2>Timeline</h2>
% for step in summary.timeline:
<div class="event">
  <span>{{f"{step.offset_s:.1f}"}} s</span>
  <span>{{formatting.SYMBOLS[step.condition]}} {{step.condition}}, {{formatting.format_identifier(step.state)}}</span>
  <span>{{step.detail}}</span>
</div>
% end
% if summary.unlisted_changes:
<p class="muted">{{summary.unlisted_changes}} later changes are not listed.</p>
% end
% for name, heading in ("spectra", "Other spectra, at the end"), ("signals", "Signals at the end"), ("trends", "Other trends"):
  % if name in sections:
<h2>{{heading if summary.episodes else heading.replace("Other ", "").capitalize()}}</h2>
<div id="{{name}}" class="charts"></div>
  % end
% end
<p class="muted">Assessed with model {{summary.model}}.</p>
