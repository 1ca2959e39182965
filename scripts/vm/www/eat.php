<?php
ini_set('memory_limit', '-1');
for ($eaten = []; count($eaten) < 512;) {
    $eaten[] = str_repeat('x', 1 << 20);
}
echo 'nothing stopped it';
