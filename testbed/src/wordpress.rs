//! A copy of Debian's WordPress with a MariaDB of its own. It makes no outbound request and sends no mail.

use std::path::PathBuf;

use crate::http::{self, Client};
use crate::process::{self, Daemon};
use crate::{Scratch, is_root};

/// The site follows the Host header, so that several servers can serve one installation.
const CONFIG: &str = "<?php
const DB_NAME = 'wordpress', DB_USER = 'root', DB_PASSWORD = '', DB_HOST = 'localhost:{dir}/db.sock';
const DB_CHARSET = 'utf8mb4', DISABLE_WP_CRON = true, AUTOMATIC_UPDATER_DISABLED = true, WP_HTTP_BLOCK_EXTERNAL = true;
define('WP_HOME', 'http://' . $_SERVER['HTTP_HOST']);
define('WP_SITEURL', WP_HOME);
$table_prefix = 'wp_';
require_once ABSPATH . 'wp-settings.php';
";

const OFFLINE_PLUGIN: &str = "<?php
add_filter('pre_http_request', fn () => new WP_Error('offline', 'This site makes no requests.'));
add_filter('pre_wp_mail', '__return_true');
";

pub struct WordPress {
    // Declared first, so that it goes before its folder.
    _database: Daemon,
    scratch: Scratch,
}

impl WordPress {
    pub const TITLE: &str = "Testbed";
    pub const USER: &str = "admin";
    pub const PASSWORD: &str = "testbed-password";

    /// Lays out the files and starts an empty database. Serve [`Self::root`], then call [`Self::install`].
    pub fn start() -> Self {
        let scratch = Scratch::default();
        // Debian links to shared libraries by relative paths, which a copy must follow.
        process::run(process::command("cp").args(["-RL", "/usr/share/wordpress"]).arg(scratch.path("www"))).success();
        scratch.write("www/wp-config.php", scratch.expand(CONFIG));
        scratch.write("www/wp-content/mu-plugins/offline.php", OFFLINE_PLUGIN);
        scratch.mkdir("www/wp-content/uploads");
        scratch.chmod("www/wp-content/uploads", 0o777);
        Self { _database: start_database(&scratch), scratch }
    }

    /// The document root.
    pub fn root(&self) -> PathBuf {
        self.scratch.path("www")
    }

    /// Runs WordPress's own installer through a web server that serves [`Self::root`].
    #[track_caller]
    pub fn install(&self, web: &Client) {
        let (title, user, password) = (Self::TITLE, Self::USER, Self::PASSWORD);
        let form = format!(
            "weblog_title={title}&user_name={user}&admin_password={password}&admin_password2={password}\
             &admin_email=admin@example.invalid&blog_public=0"
        );
        let page = web.post("/wp-admin/install.php?step=2", http::FORM, form).ok();
        assert!(page.contains("WordPress has been installed"), "{page}");
    }
}

/// Without grant tables MariaDB needs no system database, and only its unix socket is open.
fn start_database(scratch: &Scratch) -> Daemon {
    scratch.mkdir("db/wordpress");
    let options = "--no-defaults --datadir={dir}/db --socket={dir}/db.sock --pid-file={dir}/db.pid --tmpdir={dir}/tmp \
        --skip-networking --skip-grant-tables --innodb-log-file-size=8M --innodb-flush-log-at-trx-commit=0";
    let mut command = process::command("mariadbd");
    command.args(scratch.expand(options).split(' ')).args(is_root().then_some("--user=root"));
    let daemon = Daemon::spawn(&mut command, scratch.path("db.log"));
    daemon.wait_until("MariaDB is ready", || scratch.read("db.log").contains("ready for connections"));
    daemon
}
