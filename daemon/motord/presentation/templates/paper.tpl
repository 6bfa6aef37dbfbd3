<!doctype html>
<html lang="en">
<head>
<meta name="generator" content="motord">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{title}} · motord report</title>
<style>{{!read_static_file("uplot.css") if charts else ""}}{{!read_static_file("style.css")}}</style>
</head>
<body class="report">
<main>
{{!base}}
<p class="muted">Generated {{formatting.format_local_time(generated_at)}} by motord {{version}}.</p>
</main>
% if charts:
<script>devicePixelRatio = Math.max(devicePixelRatio, 2); // for print resolution</script>
<script>{{!read_static_file("uplot.js")}}</script>
<script>{{!read_static_file("charts.js")}}</script>
<script>drawSections({{!charts}});</script>
% end
</body>
</html>
