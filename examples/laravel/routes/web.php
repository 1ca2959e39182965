<?php

declare(strict_types=1);

use App\Http\Controllers\GreetingController;
use Illuminate\Support\Facades\Route;

Route::get('/', [GreetingController::class, 'show']);
Route::get('/hello/{name}', [GreetingController::class, 'show']);
