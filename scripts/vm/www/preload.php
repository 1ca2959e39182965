<?php
file_put_contents('/run/checks/preloaded', file_get_contents('/proc/self/cgroup'), FILE_APPEND);
