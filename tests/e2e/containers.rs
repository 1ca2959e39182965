//! What the pod in `examples/container` relies on, with its own settings but this system's PHP. `make test-image` builds
//! and runs the image.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::{fs, thread};

use testbed::process::{self, Daemon, Process};
use testbed::{Address, Connection, Nginx, Request, Scratch, Signal, free_port, http, needs_root, until};

/// Pid 1 of its own namespace, unprivileged and without capabilities, with nothing writable but an empty /tmp.
const ENTER: &str = r#"
    set -e
    mount --bind "$1" /srv
    mount --bind "${2%/*}" /mnt
    for place in / /srv /mnt; do mount -o remount,bind,ro $place; done
    mount -t tmpfs tmp /tmp
    cd /
    exec setpriv --reuid=54321 --regid=54321 --clear-groups --bounding-set=-all --inh-caps=-all --no-new-privs \
        "/mnt/${2##*/}" -y /srv/php-fpm.conf"#;

/// The cap that the test gives the pool, so that it can be full.
const WORKERS: usize = 8;

/// The file that the Deployment mounts into php-fpm.d.
fn pod_settings() -> String {
    let manifests = include_str!("../../examples/container/deployment.yaml");
    let lines = manifests.lines().skip_while(|line| line.trim() != "pod.conf: |").skip(1);
    lines.take_while(|&line| line != "---").map(|line| format!("{}\n", line.trim())).collect()
}

/// The image's files, the application's and the pod's, under their names in the container.
fn write_configuration(scratch: &Scratch, address: &Address, monitor: u16) {
    let mechanism = std::env::var("FPM_TEST_MECHANISM").unwrap_or("epoll".into());
    scratch.write("php-fpm.conf", format!("[global]\nevents.mechanism = {mechanism}\ninclude = /srv/php-fpm.d/*.conf"));
    let pod = pod_settings().replace("127.0.0.1:9000", &address.to_string());
    let files = [
        ("docker.conf", include_str!("../../scripts/image/php/usr/local/etc/php-fpm.d/docker.conf")),
        ("zz-app.conf", include_str!("../../examples/container/app.conf")),
        ("zz-docker.conf", include_str!("../../scripts/image/php/usr/local/etc/php-fpm.d/zz-docker.conf")),
        ("zzz-cap.conf", &format!("[www]\npm.max_children = {WORKERS}\npm.overload = queue")),
        ("zzz-pod.conf", &pod.replace("0.0.0.0:9253", &format!("127.0.0.1:{monitor}"))),
    ];
    for (name, text) in files {
        scratch.write(&format!("php-fpm.d/{name}"), text);
    }
}

#[test]
fn the_example_runs_as_a_confined_pid_1() {
    needs_root!();
    if process::run(process::command("unshare").args(["--pid", "--fork", "--mount-proc", "true"])).code != Some(0) {
        testbed::skip!("needs namespaces");
    }
    // The official image stops with QUIT, and others with TERM.
    serve_and_stop(Signal::SIGQUIT);
    serve_and_stop(Signal::SIGTERM);
}

fn serve_and_stop(stop_signal: Signal) {
    let (scratch, address, monitor) = (Scratch::default(), Address::loopback(free_port()), free_port());
    write_configuration(&scratch, &address, monitor);
    scratch.write(
        "facts.php",
        "<?php error_log('from a script'); exec('sleep 0 >/dev/null &');
        echo json_encode([getenv('SECRET'), is_writable('/var/tmp'), opcache_get_status(false)['opcache_enabled']]);",
    );
    scratch.write("slow.php", "<?php while (!file_exists('/srv/go')) usleep(1000); echo 'finished';");
    let mut command = process::command("unshare");
    command.args(["--pid", "--fork", "--mount-proc", "sh", "-c", ENTER, "sh"]).arg(scratch.dir()).arg(crate::binary());
    let container = Daemon::spawn(command.env("SECRET", "s"), scratch.path("stderr"));

    let monitor = http::Client::new(monitor);
    let probe = |path| monitor.send("GET", path, &[], b"").ok().map(|reply| reply.status);
    container.wait_until("the readiness probe passes", || probe("/readyz") == Some(200));
    let master = process::tree(container.pid())[1].pid;
    assert!(process::status_field(master, "NSpid").unwrap().ends_with("\t1"));
    assert_eq!(process::status_field(master, "CapBnd").unwrap(), "0000000000000000");

    let request = |target| Request::get("/srv".as_ref(), target);
    assert_eq!(request("/facts.php").send_to(&address).unwrap().text(), r#"["s",false,true]"#);
    let children = || fs::read_to_string(format!("/proc/{master}/task/{master}/children")).unwrap_or_default();
    until("the orphan is reaped", || {
        children().split_whitespace().filter_map(|pid| Process::find(pid.parse().unwrap())).all(|it| it.is_alive())
    });

    let mut running = [(); WORKERS + 1].map(|()| Connection::open(&address).unwrap());
    running.iter_mut().for_each(|connection| connection.send(&request("/slow.php")));
    until("the metric to scale on rises", || {
        monitor.get("/metrics").text().contains("fpm_queue_length{pool=\"www\"} 1")
    });
    process::signal(master, stop_signal);
    until("the readiness probe fails", || probe("/readyz") == Some(503));
    assert_eq!(probe("/healthz"), Some(200));
    scratch.write("go", "");
    assert!(running.iter_mut().all(|connection| connection.reply().ok() == "finished"));
    drop(running);
    assert!(container.wait().success());

    let log = scratch.read("stderr");
    assert!(log.lines().all(|line| line.parse::<serde_json::Value>().is_ok()), "{log}");
    assert!(log.contains("from a script") && log.contains("/facts.php"), "{log}");
}

#[test]
fn two_instances_restart_in_turn_without_a_failed_request() {
    let mut servers = [(); 2].map(|()| crate::fpm().script("a.php", "echo posix_getppid();").start());
    // The way that docs/containers.md gives: nginx tries the other instance when one refuses a connection.
    let nginx = Nginx::builder(&servers[0])
        .upstream(servers[1].address())
        .keep_alive(4)
        .directives("location = /app { fastcgi_next_upstream error; fastcgi_pass app; include /etc/nginx/fastcgi_params; fastcgi_param SCRIPT_FILENAME $document_root/a.php; }")
        .start();
    let (served, stop) = (AtomicUsize::new(0), AtomicBool::new(false));
    let load = || {
        let client = http::Client::new(nginx.port());
        for _ in (0..1_000_000).take_while(|_| !stop.load(Relaxed)) {
            // nginx never repeats a POST that it has sent, so a retry cannot hide a dropped one.
            assert_eq!(client.post("/app", http::FORM, "a=1").status, 200, "{}", nginx.log());
            served.fetch_add(1, Relaxed);
        }
    };
    thread::scope(|scope| {
        let clients = [(); 3].map(|()| scope.spawn(load));
        let serve_some = || {
            let goal = served.load(Relaxed) + 100;
            until("more are served", || served.load(Relaxed) >= goal || clients.iter().any(|it| it.is_finished()));
        };
        for server in &mut servers {
            serve_some();
            server.signal(Signal::SIGTERM);
            assert!(server.wait().success());
            serve_some();
            server.start_again();
        }
        serve_some();
        stop.store(true, Relaxed);
    });
}
