//! `worker.watch`.

use testbed::{Server, until};

use super::resident_script;

fn watching(pattern: &str) -> Server {
    resident_script("$text = @include '{dir}/app/deep/text.php'; while (fpm_handle_request(fn () => print $text)) {}")
        .pool(&format!("worker.watch = \"{{dir}}/{pattern}\""))
        .file("app/deep/text.php", "<?php return 'first';")
        .start()
}

#[test]
fn files_directories_and_patterns_all_reload_the_pool() {
    for pattern in ["app/deep/text.php", "app", "app/", "app/**", "app/**/*.php", "app/deep/**/*.php"] {
        let server = watching(pattern);
        assert_eq!(server.get("/").ok(), "first");
        server.write("app/deep/text.php", "<?php return 'other';");
        until(&format!("{pattern} notices a change"), || server.get("/").ok() == "other");
    }
}

#[test]
fn a_tree_may_be_deeper_than_the_pool_has_descriptors() {
    let file = format!("app/{}text.php", "d/".repeat(100));
    let script = format!("$text = include '{{dir}}/{file}'; while (fpm_handle_request(fn () => print $text)) {{}}");
    let builder = resident_script(&script).pool("worker.watch = {dir}/app\nrlimit_files = 64");
    let server = builder.file(&file, "<?php return 'first';").start();
    assert_eq!(server.get("/").ok(), "first");
    server.write(&file, "<?php return 'other';");
    until("it notices the change", || server.get("/").ok() == "other");
}

#[test]
fn watching_outlasts_a_broken_file_and_sees_files_go() {
    let server = watching("app");
    server.write("app/deep/text.php", "<?php broken code");
    server.wait_for_log("syntax error");
    assert_eq!(server.get("/").ok(), "first");
    std::fs::remove_file(server.path("app/deep/text.php")).unwrap();
    until("the removal is noticed", || server.get("/").ok().is_empty());
}
