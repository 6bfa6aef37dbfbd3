% values, limits = build_sparkline_paths(sparkline)
<svg class="spark" viewBox="0 0 130 30" role="img" aria-label="{{formatting.get_indicator_title(sparkline.indicator)}}"><path class="limit" d="{{limits}}"/><path d="{{values}}"/></svg>
<small>{{formatting.get_indicator_title(sparkline.indicator)}}: {{formatting.format_indicator(sparkline.indicator, sparkline.latest.value, sparkline.latest.unit)}}</small>
