//! fpm behind real web servers.

use testbed::Nginx;

use crate::fpm;

#[test]
fn nginx_reaches_a_script() {
    let server = fpm().script("a.php", "echo PHP_SAPI;").start();
    assert_eq!(Nginx::builder(&server).keep_alive(4).start().get("/a.php").ok(), "fpm-fcgi");
}
