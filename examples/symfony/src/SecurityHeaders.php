<?php

declare(strict_types=1);

namespace App;

use Symfony\Component\HttpKernel\Event\ResponseEvent;

final class SecurityHeaders
{
    public function __invoke(ResponseEvent $event): void
    {
        $event->getResponse()->headers->add([
            'Content-Security-Policy' => "default-src 'self'",
            'X-Content-Type-Options' => 'nosniff',
        ]);
    }
}
