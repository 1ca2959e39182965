//! What `make demo` runs.

use std::path::Path;

use testbed::http::Client;
use testbed::process::{self, Process};
use testbed::{Daemon, Scratch, Signal, free_port};

use crate::binary;

#[test]
fn the_demo_serves_its_page_and_cleans_up() {
    let (scratch, port) = (Scratch::default(), free_port());
    let mut command = process::command(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/demo"));
    let demo = Daemon::spawn(command.arg(binary()).env("PORT", port.to_string()), scratch.path("output"));
    demo.wait_until("the demo is up", || scratch.read("output").contains("Ctrl-C"));

    let (client, output) = (Client::new(port), scratch.read("output"));
    assert!(output.contains(&client.url("/")), "{output}");
    let page = client.get("/?name=%3Cb%3E").ok();
    assert!(page.contains("Hello, &lt;b&gt;") && page.contains("(fpm-fcgi)"), "{page}");

    let folder = output.split_once("and removes ").and_then(|(_, rest)| rest.split_once(".\n")).unwrap().0;
    assert!(Path::new(folder).exists());
    let processes = process::tree(demo.pid());
    demo.remember(demo.pid());
    process::signal(demo.pid(), Signal::SIGTERM);
    assert!(demo.wait().success());
    assert!(!processes.iter().any(Process::is_alive) && !Path::new(folder).exists());
}
