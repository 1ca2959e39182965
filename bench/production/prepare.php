<?php

declare(strict_types=1);

// Makes a copy of an example what a deployment would: Composer's optimised class map, and for Laravel what
// `artisan optimize` caches. Its argument is the copy's folder.

/** @return list<string> the files that Debian's autoloaders load for this entry point */
function loadedBy(string $entry): array
{
    $code = sprintf('require %s; echo json_encode(get_included_files());', var_export($entry, true));

    return json_decode(shell_exec(PHP_BINARY . ' -r ' . escapeshellarg($code)), flags: JSON_THROW_ON_ERROR);
}

function dumpAutoloader(string $root, string $entry, string $sources): void
{
    $isAutoloader = static fn (string $file): bool => str_contains(basename($file), 'autoload');
    $loaded = loadedBy($entry);
    // Swift's own loader brings its class, and Composer must not load that twice.
    $functions = array_filter($loaded, static fn (string $file): bool => !$isAutoloader($file) && basename($file) !== 'Swift.php');
    $autoload = [
        'psr-4' => ['App\\' => $sources],
        'classmap' => array_values(array_unique(array_map(dirname(...), array_filter($loaded, $isAutoloader)))),
        'files' => array_values($functions),
    ];
    file_put_contents("$root/composer.json", json_encode(['autoload' => $autoload, 'repositories' => [['packagist.org' => false]]]));
    exec('composer install --optimize-autoloader --no-plugins --no-interaction -d ' . escapeshellarg($root) . ' 2>&1', $output, $code);
    $code === 0 || throw new RuntimeException(implode("\n", $output));
}

function cacheLaravel(string $root): void
{
    $app = require "$root/bootstrap/app.php";
    $app->instance('request', Illuminate\Http\Request::create('/'));
    $app->make(Illuminate\Contracts\Http\Kernel::class)->bootstrap();
    $routes = $app['router']->getRoutes();
    $routes->refreshNameLookups();
    $routes->refreshActionLookups();
    foreach ($routes as $route) {
        $route->prepareForSerialization();
    }
    mkdir(dirname($app->getCachedConfigPath()));
    file_put_contents($app->getCachedConfigPath(), '<?php return ' . var_export($app['config']->all(), true) . ';');
    $compiled = var_export($routes->compile(), true);
    file_put_contents($app->getCachedRoutesPath(), "<?php app('router')->setCompiledRoutes($compiled);");
    // The pool's user must make this folder itself.
    $app['files']->deleteDirectory($app->storagePath());
}

$root = $argv[1];
if (is_file("$root/bootstrap/app.php")) {
    dumpAutoloader($root, 'Illuminate/autoload.php', 'app/');
    cacheLaravel($root);
} else {
    dumpAutoloader($root, 'Symfony/Bundle/FrameworkBundle/autoload.php', 'src/');
}
