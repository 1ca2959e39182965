//! Configurations as distributions and images lay them out.

use std::fs;

use testbed::{Server, ServerBuilder, is_root, php_version};

use super::{Twins, php};

/// The installed php-fpm package's own files, with their paths moved into the scratch folder.
fn debian(base: ServerBuilder) -> ServerBuilder {
    let version = php_version();
    let etc = format!("/etc/php/{version}/fpm");
    let copy = |name: &str| {
        let text = fs::read_to_string(format!("{etc}/{name}")).unwrap().replace(&etc, "{dir}");
        let text = text.replace(&format!("/run/php/php{version}-fpm.sock"), "{listen}").replace("/run/php", "{dir}");
        let text = text.replace(&format!("/var/log/php{version}-fpm.log"), "{dir}/error.log");
        // Only root can give the socket away.
        if is_root() { text } else { text.replace("\nlisten.owner", "\n;").replace("\nlisten.group", "\n;") }
    };
    let pool = copy("pool.d/www.conf");
    assert!(pool.contains("\nlisten = {listen}\n"), "{etc}/pool.d/www.conf is not the stock file");
    base.file("pool.d/www.conf", &pool).verbatim("php-fpm.conf", &copy("php-fpm.conf"))
}

#[test]
fn debians_stock_files_load_and_serve() {
    Twins::new(debian).load_alike(&[], "pm = dynamic\npm.max_children = 5\npm.start_servers = 2");
    let twins = Twins::start(debian);
    twins.agree("<fpm-fcgi>", php("echo PHP_SAPI;", &[]));
    twins.agree("2", |server| server.wait_for_workers("www", 2).len().to_string());
}

/// The official image spreads one pool and `[global]` over three files, and logs to stderr.
fn container(base: ServerBuilder) -> ServerBuilder {
    let logs = "[global]\nerror_log = /proc/self/fd/2\nlog_limit = 8192\n\n\
        [www]\naccess.log = /proc/self/fd/2\nclear_env = no\ncatch_workers_output = yes\ndecorate_workers_output = no\n";
    let pool = "[www]\n{identity}\nlisten = {dir}/overridden.sock\npm = dynamic\npm.max_children = ${CHILDREN}\n\
        pm.start_servers = 2\npm.min_spare_servers = 1\npm.max_spare_servers = 3\n";
    base.tcp()
        .file("etc/php-fpm.d/docker.conf", logs)
        .file("etc/php-fpm.d/www.conf", pool)
        .file("etc/php-fpm.d/zz-docker.conf", "[global]\ndaemonize = no\n\n[www]\nlisten = {listen}\n")
        .verbatim("etc/php-fpm.conf", "[global]\ninclude=etc/php-fpm.d/*.conf\n")
        .env("CHILDREN", "6")
        .flags(&["-p", "{dir}"])
        .daemonize()
}

#[test]
fn a_container_images_repeated_sections_load_and_serve() {
    let twins = Twins::start(container);
    twins.agree("<6>", php("file_put_contents('php://stderr', \"bare line\\n\"); echo getenv('CHILDREN');", &[]));
    for line in ["\nbare line\n", ".php\" 200\n"] {
        twins.both_say(line, |server: &Server| {
            testbed::until("the line is logged", || server.output().contains(line));
            server.output()
        });
    }
    // Under -t, php-fpm would write each line to this one stderr twice.
    let to_file = |base| container(base).file("etc/php-fpm.d/zzz.conf", "[global]\nerror_log = {dir}/error.log");
    Twins::new(to_file).load_alike(&["-p", "{dir}"], "listen = 127.0.0.1:{port}");
}
