% rebase("frame", title="Refused")
<nav><a href="{{back_url}}">‹ Back</a></nav>
<h1>Refused</h1>
<p class="notice" role="alert">{{message}}</p>
% if note:
<p>Your note: “{{note}}”</p>
% end
