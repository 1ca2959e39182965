<?php

declare(strict_types=1);

// Debian's php-symfony-framework-bundle. With Composer, vendor/autoload.php replaces this file.
require_once 'Symfony/Bundle/FrameworkBundle/autoload.php';
spl_autoload_register(static function (string $class): void {
    if (str_starts_with($class, 'App\\')) {
        require __DIR__ . '/src/' . strtr(substr($class, 4), '\\', '/') . '.php';
    }
});
