<?php
// The pause keeps a request in a worker for most of a client's time.
if (isset($_GET['pause'])) {
    usleep(50_000);
}
echo $_POST['say'] ?? $_GET['say'];
