<?php

touch('/tmp/begun');
while (!file_exists('/tmp/go')) {
    usleep(10000);
}
echo 'finished';
