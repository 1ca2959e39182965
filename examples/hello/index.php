<?php

$name = is_string($_GET['name'] ?? null) ? $_GET['name'] : 'world';
$status = fpm_get_status();
$facts = [
    'PHP' => PHP_VERSION . ' (' . PHP_SAPI . ')',
    'Opcache' => function_exists('opcache_get_status') && opcache_get_status(false) ? 'on' : 'off',
    'Web server' => $_SERVER['SERVER_SOFTWARE'] ?? 'unknown',
    'Pool' => $status['pool'],
    'Workers' => $status['total-processes'],
    'This worker' => getmypid(),
    'Requests so far' => $status['accepted-conn'],
];
?>
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>Hello from fpm</title>
<style>
  :root { color-scheme: light dark; font: 1.1rem/1.6 system-ui, sans-serif; }
  body { max-width: 32rem; margin: 4rem auto; padding: 0 1rem; }
  th { padding-right: 2rem; text-align: left; }
  form { margin-top: 2rem; }
</style>
<h1>Hello, <?= htmlspecialchars($name) ?></h1>
<table>
<?php foreach ($facts as $label => $value): ?>
  <tr><th><?= $label ?></th><td><?= htmlspecialchars((string) $value) ?></td></tr>
<?php endforeach ?>
</table>
<form>
  <label>Your name <input name="name"></label>
  <button>Greet me</button>
</form>
</html>
