<?php

error_log('a line from a script');
echo json_encode([
    'user' => posix_geteuid(),
    'worker' => getmypid(),
    'extensions' => get_loaded_extensions(),
    'opcache' => opcache_is_script_cached(__FILE__),
    'sum' => bcadd('18446744073709551615', '1'),
    'memory_limit' => ini_get('memory_limit'),
    'writable' => array_values(array_filter(['/', '/dev', '/run', '/tmp', '/var/tmp', '/var/www/html'], 'is_writable')),
    'preload' => shell_exec('echo -n "${LD_PRELOAD-none}"'),
]);
