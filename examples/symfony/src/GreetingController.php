<?php

declare(strict_types=1);

namespace App;

use Symfony\Component\HttpFoundation\Response;

final class GreetingController
{
    public function __invoke(string $name = 'world'): Response
    {
        $name = htmlspecialchars($name);

        return new Response("<!doctype html>\n<title>Symfony on fpm</title>\n<h1>Hello, $name!</h1>\n");
    }
}
