<?php
throw new Exception('this release is broken');
