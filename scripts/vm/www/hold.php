<?php
// Keeps its worker, asleep or spinning, until it is released.
set_time_limit(0);
$name = "/run/checks/{$_GET['name']}";
touch("$name.held");
while (!file_exists("$name.released")) {
    if (isset($_GET['spin'])) {
        for ($turn = 0; $turn < 100_000; $turn++);
    } else {
        usleep(50_000);
    }
}
echo 'released';
