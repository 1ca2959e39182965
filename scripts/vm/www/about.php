<?php
echo match ($_SERVER['QUERY_STRING']) {
    'pid' => getmypid(),
    'user' => posix_getpwuid(posix_geteuid())['name'],
    'sapi' => PHP_SAPI,
    'server' => function_exists('fpm_handle_request') ? 'fpm' : 'php-fpm',
    'release' => getenv('RELEASE'),
    'cached' => json_encode(opcache_is_script_cached(__FILE__)),
    'profile' => trim(file_get_contents('/proc/self/attr/apparmor/current')),
    'group' => trim(file_get_contents('/proc/self/cgroup')),
    'child-group' => exec('cat /proc/self/cgroup'),
    'secret' => @file_get_contents('/run/checks/secret') ?: error_get_last()['message'],
};
