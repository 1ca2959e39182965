<?php

declare(strict_types=1);

// Takes a range as JSON, [from, to], and gives the number of primes in it.

function is_prime(int $number): bool
{
    for ($divisor = 2; $divisor * $divisor <= $number; $divisor++) {
        if ($number % $divisor === 0) {
            return false;
        }
    }

    return $number > 1;
}

$count = static function (string $payload): string {
    [$from, $to] = json_decode($payload, flags: JSON_THROW_ON_ERROR);

    return (string) count(array_filter(range($from, $to), is_prime(...)));
};

while (fpm_handle_task($count)) {
}
