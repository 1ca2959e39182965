<?php

declare(strict_types=1);

// Counts the primes up to 400,000 in four parts, which run side by side.

const PARTS = 4;
const PART_SIZE = 100_000;

header('Content-Type: text/plain');
try {
    $tasks = [];
    for ($part = 0; $part < PARTS; $part++) {
        $tasks[] = fpm_task('primes', json_encode([$part * PART_SIZE + 1, ($part + 1) * PART_SIZE]));
    }
    $primes = array_sum(array_map(static fn (int $task): int => (int) fpm_task_wait($task, 10.0), $tasks));
    echo "There are $primes primes up to ", PARTS * PART_SIZE, ".\n";
} catch (FpmTaskException $error) {
    error_log($error->getMessage());
    $busy = in_array($error->getCode(), [FpmTaskException::QUEUE_FULL, FpmTaskException::TIMEOUT], true);
    http_response_code($busy ? 503 : 500);
    echo "The primes could not be counted.\n";
}
