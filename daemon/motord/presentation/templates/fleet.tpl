% rebase("frame", title=f"{counts.partition(',')[0] or 'No motors'} · fleet", has_charts=False)
<h1 id="summary" data-live>Fleet <small>{{counts}}</small></h1>
<form class="search" role="search"><input type="search" name="q" value="{{query}}" aria-label="Search" placeholder="Node, motor, asset tag or fault"><button>Search</button></form>
<div id="nodes" class="nodes" data-live>
% for name, problem in nodes[:max_node_count]:
  <a class="{{'problem' if problem else ''}}" href="?node={{quote(name)}}">{{name}}: {{problem or "online"}}</a>
% end
% if len(nodes) > max_node_count:
  <i>and {{len(nodes) - max_node_count}} more nodes, {{sum(bool(problem) for _, problem in nodes[max_node_count:])}} with a problem</i>
% end
</div>
<div id="overview" data-live>
<nav class="pages">
  <i>{{f"Motors {first_index + 1:,} to {first_index + len(rows):,} of {match_count:,}" if rows else "No motors"}}{{f" on {node_filter}" if node_filter else ""}}</i>
% for label, url in links.items():
  <a href="{{url}}">{{label}}</a>
% end
</nav>
<div class="motors">
  <div class="column-headers"><span>Condition</span><span>Node / motor</span><span>Finding</span><span>Measurements</span></div>
% for row in rows:
  % include("motor_row", motor=row.view, node=row.node, stale_reason=row.stale_reason, url=f"motor?node={quote(row.node)}&name={quote(row.view.name)}")
% end
</div>
</div>
