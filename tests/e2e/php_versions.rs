//! One master with pools of different PHP builds.

use std::env;

use testbed::{Server, php_version, skip};

use crate::fpm;

fn pool(name: &str, choice: &str) -> String {
    format!("[{name}]\n{{identity}}\nlisten = {{dir}}/{name}.sock\npm = static\npm.max_children = 1\n{choice}")
}

/// The version that a pool runs. It must have read that version's php.ini and loaded that version's opcache.
#[track_caller]
fn version_of(server: &Server, pool: &str) -> String {
    server.script(
        "version.php",
        "echo json_encode([PHP_MAJOR_VERSION . '.' . PHP_MINOR_VERSION, php_ini_loaded_file(), opcache_get_status()]);",
    );
    let facts = server.request("/version.php").send_to(&server.socket(&format!("{pool}.sock"))).unwrap().json();
    let version = facts[0].as_str().unwrap();
    assert_eq!(facts[1], format!("/etc/php/{version}/fpm/php.ini"));
    assert_eq!(facts[2]["opcache_enabled"], true);
    version.into()
}

#[test]
fn one_master_runs_two_versions() {
    let Ok(other) = env::var("FPM_TEST_OTHER_PHP") else { skip!("needs a second PHP; `make test-trixie` has one") };
    let path = std::path::PathBuf::from(format!("/usr/sbin/php-fpm{other}"));
    let server = fpm()
        .pool(&pool("by-version", &format!("php.version = {other}")))
        .pool(&pool("by-path", &format!("php.binary = {}", path.display())))
        .start();
    let versions = || ["www", "by-version", "by-path"].map(|pool| version_of(&server, pool));
    assert_ne!(other, php_version());
    assert_eq!(versions(), [php_version(), &other, &other]);
    server.reload();
    assert_eq!(versions(), [php_version(), &other, &other]);
}
