<?php

declare(strict_types=1);

namespace App\Http\Controllers;

use Illuminate\Contracts\View\View;

final class GreetingController
{
    public function show(string $name = 'world'): View
    {
        return view('greeting', ['name' => $name, 'planets' => ['Mercury', 'Venus', 'Earth', 'Mars']]);
    }
}
