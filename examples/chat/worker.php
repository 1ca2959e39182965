<?php

declare(strict_types=1);

// A room lives in the memory of one worker, and is lost when that worker goes, as it does at a reload.
//
//     curl -H 'X-Room: lobby' -d text=hello http://localhost/    says something
//     curl -H 'X-Room: lobby' http://localhost/                  reads the room

const MAX_ROOMS = 500;
const MAX_MESSAGES = 50;
const MAX_BYTES = 1000;

function answer(int $status, array $body): void
{
    http_response_code($status);
    header('Content-Type: application/json');
    echo json_encode($body, JSON_INVALID_UTF8_SUBSTITUTE), "\n";
}

function is_short_text(mixed $value): bool
{
    return is_string($value) && $value !== '' && strlen($value) <= MAX_BYTES;
}

/** @var array<string, list<string>> $rooms The room that has been silent for longest comes first. */
$rooms = [];

$handle = static function () use (&$rooms): void {
    $room = $_SERVER['HTTP_X_ROOM'] ?? null;
    if (!is_short_text($room)) {
        answer(400, ['error' => 'name the room in an X-Room header']);
        return;
    }
    $messages = $rooms[$room] ?? [];
    if ($_SERVER['REQUEST_METHOD'] === 'POST') {
        if (!is_short_text($_POST['text'] ?? null)) {
            answer(400, ['error' => 'send a field "text" of 1 to ' . MAX_BYTES . ' bytes']);
            return;
        }
        unset($rooms[$room]);
        $rooms[$room] = $messages = array_slice([...$messages, $_POST['text']], -MAX_MESSAGES);
        if (count($rooms) > MAX_ROOMS) {
            unset($rooms[array_key_first($rooms)]);
        }
    }
    answer(200, ['room' => $room, 'worker' => getmypid(), 'messages' => $messages]);
};

while (fpm_handle_request($handle)) {
}
