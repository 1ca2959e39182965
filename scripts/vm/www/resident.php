<?php
$count = 0;
$handle = function () use (&$count) {
    echo ++$count, ' ', json_encode([$_GET, $_POST]);
};
while (fpm_handle_request($handle));
