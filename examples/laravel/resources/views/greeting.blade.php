<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>{{ config('app.name') }}</title>
<h1>Hello, {{ $name }}!</h1>
<ul>
@foreach ($planets as $planet)
    <li><a href="/hello/{{ $planet }}">{{ $planet }}</a></li>
@endforeach
</ul>
</html>
