//! fpm behind real web servers, each with the configuration that docs/web-servers.md shows for it.

use std::any::Any;
use std::collections::HashSet;
use std::thread;

use testbed::http::{Client, FORM, MULTIPART, multipart};
use testbed::{Address, Daemon, Nginx, Server, free_port, is_root, process};

use crate::fpm;

const APP: &str = "
    switch ($_GET['do'] ?? '') {
        case 'teapot': header('HTTP/1.1 418 Tea'); setcookie('a', '1'); setcookie('b', '2'); break;
        case 'long': echo str_repeat('0123456789', 300000); break;
        case 'warn': for ($i = 0; $i < 200; $i++) error_log(str_repeat('w', 100)); echo 'warned'; break;
        case 'finish': echo 'early'; fastcgi_finish_request(); echo 'late'; break;
        case 'upload': readfile($_FILES['f']['tmp_name']); break;
        case 'form': echo strlen($_POST['x']); break;
        case 'input': echo strlen(file_get_contents('php://input')); break;
        case 'refuse': http_response_code(403); echo str_repeat('x', 20000); if ($_GET['finish']) fastcgi_finish_request(); break;
        default: echo implode('|', [$_SERVER['SCRIPT_NAME'], $_SERVER['PATH_INFO'] ?? '', $_REQUEST['x'] ?? '', $_SERVER['PHP_AUTH_PW'] ?? '']);
    }";

const LARGE: usize = 1_500_000;

/// fpm, and the port for the web server in front of it.
struct Site {
    fpm: Server,
    port: u16,
}

impl Site {
    /// The page's example in `language`, for this site. `listen` and `unix` each say what to replace with what.
    fn example(&self, language: &str, listen: [&str; 2], unix: [&str; 2]) -> String {
        let page = include_str!("../../docs/web-servers.md");
        let block = page.split(&format!("```{language}\n")).nth(1).and_then(|rest| rest.split("```").next()).unwrap();
        let block = match self.fpm.address() {
            Address::Tcp(_) => block.replace("9000", "{port}"),
            Address::Unix(_) => block.replace(unix[0], unix[1]),
        };
        assert!(block.contains(listen[0]) && !block.contains("9000"), "the example has changed:\n{block}");
        let block = block.replace(listen[0], &listen[1].replace("PORT", &self.port.to_string()));
        self.fpm.expand(&block.replace("/srv/app", "{root}"))
    }

    /// Runs a command line in which `{dir}/web.conf` holds `config`, until the web server logs `ready`.
    fn run(&self, command_line: &str, config: &str, ready: &str) -> Box<dyn Any> {
        self.fpm.write("web.conf", self.fpm.expand(config));
        let command_line = self.fpm.expand(command_line);
        let mut words = command_line.split(' ');
        let daemon = Daemon::spawn(process::command(words.next().unwrap()).args(words), self.fpm.path("web.log"));
        daemon.wait_until("the web server is ready", || self.fpm.read("web.log").contains(ready));
        Box::new(daemon)
    }

    /// How many connections to fpm's port are open or were closed lately.
    fn connections_made(&self) -> usize {
        let ours = format!("0100007F:{:04X}", self.fpm.port());
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let ends = table.lines().map(|line| line.split_whitespace().skip(1).take(2).collect::<Vec<_>>());
        let peers: HashSet<_> = ends.filter(|ends| ends.contains(&&*ours)).flatten().collect();
        peers.iter().filter(|&&peer| peer != ours && peer != "00000000:0000").count()
    }
}

#[derive(PartialEq)]
enum Connections {
    Reused,
    OnePerRequest,
}

/// `longest_chunked` is the size of the larger of the chunked bodies that it is sent.
fn check(connections: Connections, longest_chunked: usize, start: fn(&Site) -> Box<dyn Any>) {
    for builder in [fpm().tcp(), fpm()] {
        let site = Site { fpm: builder.pool("listen.mode = 0666").script("app.php", APP).start(), port: free_port() };
        let _web_server = start(&site);
        let client = Client::new(site.port);

        (0..20).for_each(|_| assert_eq!(client.get("/app.php").ok(), "/app.php|||"));
        if connections == Connections::Reused && matches!(site.fpm.address(), Address::Tcp(_)) {
            assert!((1..10).contains(&site.connections_made()), "{} connections", site.connections_made());
        }
        check_requests(&client);
        check_bodies(&client, longest_chunked);
        check_crowd_across_a_reload(&site);
    }
}

fn check_requests(client: &Client) {
    assert_eq!(client.get("/app.php/a/b?x=%C3%BC").ok(), "/app.php|/a/b|ü|");
    assert_eq!(client.post("/app.php", FORM, "x=posted").ok(), "/app.php||posted|");
    let credentials = [("Authorization", "Basic dXNlcjpzZWNyZXQ=")];
    assert_eq!(client.send("GET", "/app.php", &credentials, b"").unwrap().ok(), "/app.php|||secret");
    assert_eq!(client.send("HEAD", "/app.php", &[], b"").unwrap().ok(), "");
    assert_eq!(client.get("/missing.php").status, 404);

    let teapot = client.get("/app.php?do=teapot");
    assert_eq!((teapot.status, teapot.headers.iter().filter(|(name, _)| name == "set-cookie").count()), (418, 2));
    assert!(client.get("/app.php?do=long").ok() == "0123456789".repeat(300_000));
    assert_eq!(client.get("/app.php?do=finish").ok(), "early");
    assert_eq!(client.get("/app.php?do=warn").ok(), "warned");

    let file: Vec<u8> = (0..1_500_000_u32).map(|index| (index % 251) as u8).collect();
    assert!(client.post("/app.php?do=upload", MULTIPART, multipart(&[], "f", "f.bin", &file)).body == file);
}

fn check_bodies(client: &Client, longest_chunked: usize) {
    for size in [10, longest_chunked] {
        let text = "x".repeat(size);
        let chunked = |method, action: &str, kind, body: &[u8]| {
            let headers = [("Content-Type", kind), ("Transfer-Encoding", "chunked")];
            client.send(method, &format!("/app.php?do={action}"), &headers, body).unwrap().ok()
        };
        assert_eq!(chunked("PUT", "input", "text/plain", text.as_bytes()), size.to_string());
        assert_eq!(chunked("POST", "form", FORM, format!("x={text}").as_bytes()), size.to_string());
        assert!(chunked("POST", "upload", MULTIPART, &multipart(&[], "f", "f.bin", text.as_bytes())) == text);
    }
    for finish in [0, 1] {
        let refused = client.send("PUT", &format!("/app.php?do=refuse&finish={finish}"), &[], &[b'x'; LARGE]).unwrap();
        assert_eq!((refused.status, refused.body.len()), (403, 20_000));
    }
}

/// More clients than workers, which php-fpm cannot serve over reused connections.
fn check_crowd_across_a_reload(site: &Site) {
    let port = site.port;
    thread::scope(|scope| {
        for visitor in 0..8 {
            scope.spawn(move || {
                let client = Client::new(port);
                for round in 0..50 {
                    let reply = client.post("/app.php", FORM, format!("x={visitor}-{round}"));
                    assert_eq!(reply.ok(), format!("/app.php||{visitor}-{round}|"));
                }
            });
        }
        site.fpm.reload();
    });
    Client::new(port).post("/app.php", FORM, "").ok();
}

#[test]
fn nginx() {
    check(Connections::Reused, LARGE, |site| {
        let example =
            site.example("nginx", ["listen 80", "listen 127.0.0.1:PORT"], ["127.0.0.1:9000", "unix:{listen}"]);
        Box::new(Nginx::with_http_block(site.port, 1, &example))
    });
}

#[test]
fn apache() {
    check(Connections::Reused, LARGE, |site| {
        let modules = ["mpm_event", "authz_core", "dir", "proxy", "proxy_fcgi"];
        let modules =
            modules.map(|name| format!("LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so\n")).concat();
        let user = if is_root() { "User www-data\nGroup www-data" } else { "" };
        let example = site.example("apache", ["*:80", "*:PORT"], ["fcgi://127.0.0.1:9000", "unix:{listen}|fcgi://www"]);
        let config = format!(
            "{modules}{user}\nServerName localhost\nListen 127.0.0.1:{}\nPidFile web.pid\nDefaultRuntimeDir tmp\nErrorLog web.log\n{example}",
            site.port
        );
        site.run("apache2 -DFOREGROUND -d {dir} -f web.conf", &config, "resuming normal operations")
    });
}

#[test]
fn haproxy() {
    // HAProxy itself refuses a chunked body that does not fit into its buffer.
    check(Connections::Reused, 5000, |site| {
        let example = site.example("haproxy", ["bind :80", "bind 127.0.0.1:PORT"], ["127.0.0.1:9000", "{listen}"]);
        site.run("haproxy -W -db -f {dir}/web.conf", &format!("global\nmaxconn 100\n{example}"), "Loading success")
    });
}

#[test]
fn caddy() {
    check(Connections::OnePerRequest, LARGE, |site| {
        let example =
            site.example("caddyfile", [":80 {", ":PORT {\nbind 127.0.0.1"], ["127.0.0.1:9000", "unix/{listen}"]);
        let command_line =
            "env XDG_CONFIG_HOME={dir} XDG_DATA_HOME={dir} caddy run --adapter caddyfile --config {dir}/web.conf";
        site.run(
            command_line,
            &format!("{{\nadmin off\nauto_https off\n}}\n{example}"),
            "serving initial configuration",
        )
    });
}

#[test]
fn lighttpd() {
    check(Connections::OnePerRequest, LARGE, |site| {
        let unix = [r#""host" => "127.0.0.1", "port" => 9000"#, r#""socket" => "{listen}""#];
        let example = site.example("lighttpd", ["port = 80", "port = PORT\nserver.bind = \"127.0.0.1\""], unix);
        site.run(
            "lighttpd -D -f {dir}/web.conf",
            &format!("server.upload-dirs = (\"{{dir}}/tmp\")\n{example}"),
            "server started",
        )
    });
}
