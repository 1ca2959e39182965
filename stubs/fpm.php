<?php

// What fpm adds to PHP, for editors and static analysers. Never include this file.

declare(strict_types=1);

/**
 * Waits for a request, runs the callback with fresh superglobals, and finishes the reply.
 *
 * @param callable(): mixed $callback
 * @return bool false, without a call of the callback, when the worker should leave its loop
 * @throws RuntimeException outside a pool with worker.kind = "resident"
 */
function fpm_handle_request(callable $callback): bool
{
}

/**
 * Waits for a task and runs the callback, which takes the payload and returns the result.
 *
 * @param callable(string): string $callback
 * @return bool false, without a call of the callback, when the worker should leave its loop
 * @throws RuntimeException outside a pool with worker.kind = "task"
 */
function fpm_handle_task(callable $callback): bool
{
}

/**
 * Queues a task for a pool that task.pools names. It runs at most once, even if nobody waits for it.
 *
 * @param string $payload at most 64 MiB
 * @return int the id for fpm_task_wait()
 * @throws FpmTaskException
 */
function fpm_task(string $pool, string $payload): int
{
}

/**
 * Waits for the result of a task.
 *
 * @throws FpmTaskException
 */
function fpm_task_wait(int $id, float $seconds): string
{
}

/** Its code is one of the constants. */
class FpmTaskException extends RuntimeException
{
    /** The pool, the payload or the id is not acceptable. */
    public const REFUSED = 1;
    /** As many tasks are waiting as task.max_queue allows. */
    public const QUEUE_FULL = 2;
    /** No result came in time. */
    public const TIMEOUT = 3;
    /** The task's callback gave no result, for example because it threw. */
    public const FAILED = 4;
    /** The worker died while it ran the task. */
    public const CRASHED = 5;
}

/**
 * The pool's status, with the fields of the status page.
 *
 * @return array<string, mixed>|false
 */
function fpm_get_status(): array|false
{
}

/**
 * Ends the reply and lets the script go on. Later output is dropped.
 *
 * @return bool false if the reply had already ended
 */
function fastcgi_finish_request(): bool
{
}

/**
 * Another name for fpm_handle_request().
 *
 * @param callable(): mixed $callback
 */
function frankenphp_handle_request(callable $callback): bool
{
}

/** Another name for fastcgi_finish_request(). */
function frankenphp_finish_request(): bool
{
}

/**
 * Another name for getallheaders().
 *
 * @return array<string, string>
 */
function frankenphp_request_headers(): array
{
}
