<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{title}} · motord</title>
<link rel="icon" href="static/icon.svg">
<link rel="stylesheet" href="static/style.css">
% if has_charts:
<link rel="stylesheet" href="static/uplot.css">
<script defer src="static/uplot.js"></script>
<script defer src="static/charts.js"></script>
% end
% if get("is_live", True):
<script defer src="static/live.js"></script>
% end
</head>
<body>
<header id="top" data-live>
  <a href="./"><b>motord</b> {{now.node}}</a>
  % if get("session"):
  <form class="account" method="post" action="logout">{{session.user}} <input type="hidden" name="csrf_token" value="{{session.csrf_token}}"><button>Log out</button></form>
  % elif get("has_logins"):
  <a class="account" href="login{{f'?name={quote(motor.name)}' if has_charts else ''}}">Log in</a>
  % end
  <span>Updated <span id="updated">{{formatting.format_local_time(now.time)}}</span>{{" (clock not synchronised)" if now.clock_synced is False else ""}}</span>
</header>
<p id="offline" class="notice" role="alert" hidden></p>
<main>
<div id="problems" data-live>
% for problem in problems:
  <p class="notice">⚙ {{problem}}</p>
% end
</div>
{{!base}}
</main>
</body>
</html>
