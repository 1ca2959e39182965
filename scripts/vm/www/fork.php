<?php
// Leaves processes behind that all fork for five minutes. It does so only where their number is limited.
$group = substr(trim(file_get_contents('/proc/self/cgroup')), strlen('0::'));
$limit = (int) file_get_contents("/sys/fs/cgroup$group/pids.max");
if ($limit < 1 || $limit > 100) {
    exit('not limited');
}
exec('setsid perl -e \'fork while time < $^T + 300\' >/dev/null 2>&1 &');
echo 'forking';
