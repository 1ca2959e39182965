<?php
const SEGMENTATION_FAULT = 11;
posix_kill(getmypid(), SEGMENTATION_FAULT);
sleep(60);
