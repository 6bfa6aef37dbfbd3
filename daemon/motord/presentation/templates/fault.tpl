<article class="fault {{fault.level}}{{' shelved' if shelved else ''}}">
  <h3>{{formatting.SYMBOLS[fault.level]}} {{fault.level.capitalize()}}: {{formatting.format_fault_with_location(fault)}}</h3>
  <p class="advice">{{fault.advice}}</p>
  % if fault.unmeasured_s:
  <p class="held">Not measured for {{formatting.format_duration(fault.unmeasured_s)}}. The fault is held until the same measurement clears it. Last measured:</p>
  % end
  <ul>
  % for evidence in fault.evidence:
    % latest = None if fault.unmeasured_s else indicators.get(evidence.name)
    <li>{{formatting.format_evidence(evidence, fault.location)}}{{f". Now {formatting.format_indicator(evidence.name, latest.value, latest.unit)}, and not yet cleared" if latest and latest.value < evidence.limit else ""}}</li>
  % end
  </ul>
  % footnote = "; ".join([*notes, *([] if fault.confidence is None else [f"CNN probability {100 * fault.confidence:.0f} %"])])
  <p class="muted">{{footnote[:1].upper() + footnote[1:]}}</p>
</article>
