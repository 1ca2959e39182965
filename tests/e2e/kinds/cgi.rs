//! CGI programs.

use testbed::fastcgi::{Record, STDIN, STDOUT};
use testbed::{Nginx, ServerBuilder, process, until};

use super::{Scripted, noise};
use crate::fpm;

/// `body` is shell that runs after the headers are out.
fn with_script(name: &str, body: &str) -> ServerBuilder {
    let script = format!("#!/bin/sh\nprintf 'Content-Type: text/plain\\r\\n\\r\\n'\n{body}\n");
    fpm().pool("worker.kind = cgi\npm.max_children = 1").executable(&format!("www/{name}"), &script)
}

#[test]
fn params_become_variables_except_the_dangerous_ones() {
    let server = with_script("a b;c", "pwd; env").pool("env[OWN] = pool").start();
    let barred = ["HTTP_PROXY", "http_proxy", "LD_PRELOAD", "LD_LIBRARY_PATH", "BASH_ENV", "PERL5OPT", "PATH", "OWN"];
    let request = barred.iter().fold(server.request("/a b;c/more?x=1"), |request, name| request.param(name, "/barred"));
    let text = server.send(&request).ok();
    for line in [&*server.expand("{root}"), "QUERY_STRING=x=1", "PATH_INFO=/more", "SCRIPT_NAME=/a b;c", "OWN=pool"] {
        assert!(text.lines().any(|said| said == line), "no {line} in {text}");
    }
    assert!(!text.contains("barred"), "{text}");
}

#[test]
fn what_cannot_run_gets_a_status_and_a_reason() {
    let server = with_script("a.sh", "")
        .file("www/plain", "text")
        .executable("www/mute", "#!/bin/sh\necho why >&2")
        .executable("www/lost", "#!/no/interpreter\n")
        .start();
    for (target, status, reason) in
        [("/missing", 404, "unknown"), ("/plain", 403, "denied"), ("/mute", 502, "why"), ("/lost", 502, "cannot run")]
    {
        let reply = server.get(target);
        assert!(reply.status == status && reply.stderr.contains(reason), "{target}: {reply:?}");
    }
    assert_eq!(with_script("a.sh", "").pool("security.limit_extensions = .cgi").start().get("/a.sh").status, 403);
}

#[test]
fn input_and_output_stream() {
    let server = with_script("a", "exec cat").start();
    let mut connection = server.connect();
    connection.send_records(&server.request("/a").post("a/b", "onetwo").head());
    for piece in ["one", "two"] {
        connection.send_records(&[Record::new(STDIN, 1, piece)]);
        while !connection
            .record()
            .unwrap()
            .is_some_and(|record| record.kind == STDOUT && record.content.ends_with(piece.as_bytes()))
        {
            assert!(!connection.is_closed());
        }
    }
}

#[test]
fn large_bodies_pass_through_nginx_whenever_the_program_reads_them() {
    let body = noise(8 << 20);
    for (script, expected) in [("exec cat", &body[..]), ("wc -c", b"8388608\n"), ("echo unread", b"unread\n")] {
        let server = with_script("a.php", script).start();
        let nginx = Nginx::builder(&server).keep_alive(2).start();
        assert!((0..2).all(|_| nginx.post("/a.php", "a/b", &body).body == expected), "{script}");
    }
}

#[test]
fn a_program_may_work_on_after_its_reply() {
    let script = "exec >&-; until [ -e {dir}/later.open ]; do sleep 0.01; done; echo still here >&2";
    let server = with_script("a", script).pool("catch_workers_output = yes").start();
    server.get("/a").ok();
    server.open("later");
    server.wait_for_log("still here");
}

#[test]
fn a_program_ends_when_its_client_leaves_or_its_body_is_cut_short() {
    let script = "echo $$ > {dir}/tmp/$REQUEST_METHOD.in; cat > /dev/null; exec yes";
    let server = with_script("a", script).start();
    let connection = server.begin(&server.request("/a"));
    let pid = server.wait_at("GET");
    drop(connection);
    until("the program has gone", || !process::is_alive(pid));
    assert_eq!(server.send(&server.request("/a").post("a/b", "half").param("CONTENT_LENGTH", "8")).status, 502);
}

#[test]
fn a_program_ends_with_its_worker() {
    let server = with_script("a", "echo $$ > {dir}/tmp/a.in; exec sleep 600").start();
    let _connection = server.begin(&server.request("/a"));
    let pid = server.wait_at("a");
    process::signal(process::Process::find(pid).unwrap().parent, testbed::Signal::SIGKILL);
    until("the program has gone", || !process::is_alive(pid));
}

#[test]
fn git_clones_and_pushes_through_nginx() {
    let server = fpm()
        .ini("[www]\nlisten = {listen}\npm = ondemand\npm.max_children = 2\nworker.kind = cgi")
        .flags(&["-R"])
        .start();
    let git = |arguments: &str| {
        let mut command = process::command("git");
        command.args(["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "init.defaultBranch=main"]);
        command.env("no_proxy", "*").env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(server.dir());
        process::run(command.args(arguments.split(' '))).success().stdout
    };
    let backend = format!("{}/git-http-backend", git("--exec-path").trim());
    let location = format!(
        "location / {{ include /etc/nginx/fastcgi_params; fastcgi_pass app; fastcgi_param SCRIPT_FILENAME {backend};
        fastcgi_param GIT_PROJECT_ROOT $document_root; fastcgi_param GIT_HTTP_EXPORT_ALL 1; fastcgi_param PATH_INFO $uri; }}"
    );
    let nginx = Nginx::builder(&server).keep_alive(2).directives(&location).start();
    let (url, content) = (nginx.url("/repo.git"), noise(4 << 20));
    git("init --bare www/repo.git");
    git("-C www/repo.git config http.receivepack true");
    git(&format!("clone {url} first"));
    server.write("first/noise", &content);
    git("-C first add noise");
    git("-C first commit -m noise");
    git("-C first push origin HEAD:main");
    git(&format!("clone {url} second"));
    assert!(std::fs::read(server.path("second/noise")).unwrap() == content);
}
