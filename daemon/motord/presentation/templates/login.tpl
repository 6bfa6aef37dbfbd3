% rebase("frame", title="Log in")
<nav><a href="{{back_url}}">‹ Back</a></nav>
<h1>Log in</h1>
% if message:
<p class="notice" role="alert">{{message}}</p>
% end
% if note:
<p>Your note was not saved: “{{note}}”</p>
% end
<form class="actions login" method="post" action="login">
  <input type="hidden" name="name" value="{{motor_name}}">
  <label>User <input name="user" autocomplete="username" autocapitalize="none" required autofocus></label>
  <label>Password <input name="password" type="password" autocomplete="current-password" required></label>
  <button>Log in</button>
</form>
