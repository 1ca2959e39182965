//! One master with pools of different PHP builds.

use std::env;

use testbed::{Server, php_version, skip};

use crate::{binary, fpm};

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
fn a_pool_may_name_its_binary() {
    let choice = format!("php.binary = {}", binary().with_file_name("fpm-php").display());
    assert_eq!(version_of(&fpm().pool(&choice).start(), "www"), php_version());
}

#[test]
fn a_version_that_is_not_installed_fails_the_test_of_the_configuration() {
    let outcome = fpm().pool("php.version = 8.99").run(&["-t", "-y", "{config}"]);
    assert!(outcome.code == Some(78) && outcome.stderr.contains("fpm-php8.99"), "{outcome:?}");
}

#[test]
fn one_master_runs_two_versions() {
    let Ok(other) = env::var("FPM_TEST_OTHER_PHP") else { skip!("needs a second PHP; `make test-trixie` has one") };
    let path = binary().with_file_name(format!("fpm-php{other}"));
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
