<?php

declare(strict_types=1);

// Boots Laravel once. Each request gets a copy of the container, so what it binds, resolves or configures goes with it.
// An application with sessions, authentication or queues has more to reset: Laravel Octane's worker does all of that.

use App\Http\Middleware\SecurityHeaders;
use Illuminate\Container\Container;
use Illuminate\Contracts\Http\Kernel;
use Illuminate\Foundation\Http\Middleware\ConvertEmptyStringsToNull;
use Illuminate\Foundation\Http\Middleware\TrimStrings;
use Illuminate\Http\Request;
use Illuminate\Routing\Middleware\SubstituteBindings;
use Illuminate\Support\Facades\Facade;

$booted = require __DIR__ . '/bootstrap/app.php';
$booted->instance('request', Request::create('/'));
$kernel = $booted->make(Kernel::class);
$kernel->bootstrap();
$booted->loadDeferredProviders();
$router = $booted->make('router');
$views = $booted->make('view');

// Middleware that keeps nothing of a request is built once, as by Octane's `warm` list.
$stateless = [TrimStrings::class, ConvertEmptyStringsToNull::class, SubstituteBindings::class, SecurityHeaders::class];
foreach ($stateless as $class) {
    $booted->instance($class, $booted->make($class));
}

$handle = static function () use ($booted, $kernel, $router, $views): void {
    $app = clone $booted;
    $app->instance('app', $app);
    $app->instance(Container::class, $app);
    $app->instance('config', clone $booted->make('config'));
    $app->instance('view', $view = clone $views);
    $view->setContainer($app);
    $view->share(['app' => $app, '__env' => $view]);
    $kernel->setApplication($app);
    $router->setContainer($app);
    Container::setInstance($app);
    Facade::clearResolvedInstances();
    Facade::setFacadeApplication($app);

    $request = Request::capture();
    try {
        $kernel->terminate($request, $kernel->handle($request)->send());
    } finally {
        $request->route()?->flushController();
        // The copy refers to itself, and would otherwise wait for the cycle collector.
        $app->flush();
    }
};

while (fpm_handle_request($handle)) {
}
