<?php

declare(strict_types=1);

use Illuminate\Contracts\Debug\ExceptionHandler;
use Illuminate\Contracts\Http\Kernel;
use Illuminate\Foundation\Application;
use Illuminate\Foundation\Exceptions\Handler;

if (is_file(__DIR__ . '/../vendor/autoload.php')) {
    require_once __DIR__ . '/../vendor/autoload.php';
} else {
    // Debian's php-laravel-framework.
    require_once 'Illuminate/autoload.php';
    spl_autoload_register(static function (string $class): void {
        if (str_starts_with($class, 'App\\')) {
            require __DIR__ . '/../app/' . strtr(substr($class, 4), '\\', '/') . '.php';
        }
    });
}

// The cache holds PHP code, so it must not be a folder that another user made.
$cache = getenv('APP_CACHE_DIR') ?: sys_get_temp_dir() . '/fpm-laravel-' . posix_geteuid();
is_dir($cache) || @mkdir($cache, 0700);
if (lstat($cache)['uid'] !== posix_geteuid()) {
    throw new RuntimeException("$cache belongs to another user; set APP_CACHE_DIR");
}
$_ENV['APP_SERVICES_CACHE'] = "$cache/services.php";
$_ENV['APP_PACKAGES_CACHE'] = "$cache/packages.php";

$app = new Application(dirname(__DIR__));
$app->useStoragePath($cache);
$app->singleton(Kernel::class, App\Http\Kernel::class);
$app->singleton(ExceptionHandler::class, Handler::class);

return $app;
