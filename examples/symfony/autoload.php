<?php

declare(strict_types=1);

if (is_file(__DIR__ . '/vendor/autoload.php')) {
    return require_once __DIR__ . '/vendor/autoload.php';
}

// Debian's php-symfony-framework-bundle, and its composer, without which Symfony 6 does not boot.
require_once 'Symfony/Bundle/FrameworkBundle/autoload.php';
require_once 'Composer/InstalledVersions.php';
spl_autoload_register(static function (string $class): void {
    if (str_starts_with($class, 'App\\')) {
        require __DIR__ . '/src/' . strtr(substr($class, 4), '\\', '/') . '.php';
    }
});
