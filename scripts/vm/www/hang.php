<?php
function wait_for_subprocess(): void
{
    exec('echo $$ >/run/checks/subprocess; exec sleep 600');
}

wait_for_subprocess();
