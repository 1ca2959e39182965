<?php

declare(strict_types=1);

// Boots Symfony once. Before each further request, the kernel itself resets every service tagged kernel.reset.

use Symfony\Component\HttpFoundation\Request;

require __DIR__ . '/autoload.php';

$kernel = new App\Kernel('prod', false);
$kernel->boot();

$handle = static function () use ($kernel): void {
    $response = $kernel->handle($request = Request::createFromGlobals())->send();
    $kernel->terminate($request, $response);
};

while (fpm_handle_request($handle)) {
}
