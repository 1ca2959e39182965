<?php
// Holds 60 MB for a while. With `late`, it waits first, as for a database.
if (isset($_GET['late'])) {
    usleep(300_000);
}
$held = str_repeat('x', 60 << 20);
usleep(300_000);
echo strlen($held) >> 20;
