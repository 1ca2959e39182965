//! One side of a comparison: a server, its settings, and how the client talks to it.

use std::path::PathBuf;
use std::{env, fs};

use testbed::process::{self, Daemon};
use testbed::{Address, Nginx, Request, Server, ServerBuilder, WordPress, free_port, is_root, php_version};

use crate::app::App;
use crate::client::{Client, Load};
use crate::reply::Protocol;
use crate::{Options, ceiling};

/// Opcache otherwise passes over files that are under two seconds old, as all of ours are.
const CACHE_NEW_FILES: &str = "opcache.file_update_protection=0";
/// How many idle connections the nginx block of docs/web-servers.md keeps.
const DOCUMENTED_KEEPALIVE: usize = 32;
/// By Linux's default range.
const LOOPBACK_PORTS: usize = 28_000;
const FIRST_TENANT_UID: usize = 61_000;
pub const DEBIANS_POOL: &str =
    "pm = dynamic\npm.max_children = 5\npm.start_servers = 2\npm.min_spare_servers = 1\npm.max_spare_servers = 3";

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Fpm,
    OtherBuild,
    PhpFpm,
    NoPhp,
    Uwsgi,
    SpawnFcgi,
    Fcgiwrap,
}

#[derive(Clone)]
pub struct Side {
    pub program: Program,
    pub app: App,
    /// Lines for `[global]`, and for each pool.
    pub global: &'static str,
    pub pool: &'static str,
    pub pools: usize,
    /// Each pool runs as a user of its own.
    pub tenants: bool,
    pub workers: usize,
    pub tcp: bool,
    pub nginx: bool,
    /// Whether connections to the server are kept. Those to nginx always are.
    pub keep: bool,
    pub connections: usize,
    pub in_flight: usize,
    pub pace: Option<u32>,
}

/// A side that has started. The fields are dropped in this order.
pub struct Running {
    pub client: Client,
    /// The tops of the server's process trees.
    pub roots: Vec<u32>,
    _nginx: Option<Nginx>,
    pub server: Option<Server>,
    _other: Option<(Daemon, ServerBuilder)>,
    _site: Option<WordPress>,
}

impl Side {
    pub fn label(&self) -> &'static str {
        match self.program {
            Program::Fpm => "fpm",
            Program::OtherBuild => "the other build",
            Program::PhpFpm if self.nginx && self.keep => "php-fpm with keep-alive",
            Program::PhpFpm if self.pool == DEBIANS_POOL => "php-fpm as Debian ships it",
            Program::PhpFpm => "php-fpm",
            Program::NoPhp => "no PHP",
            Program::Uwsgi => "uWSGI",
            Program::SpawnFcgi => "spawn-fcgi",
            Program::Fcgiwrap => "fcgiwrap",
        }
    }

    pub fn enlarge(&mut self, factor: usize) {
        match &mut self.app {
            App::Reply(size) | App::Upload(size) => *size *= factor,
            _ if self.pools > 1 => self.pools *= factor,
            _ => {
                self.workers *= factor;
                self.connections *= factor;
                self.in_flight *= factor;
            }
        }
    }

    /// Why this side cannot run here.
    pub fn obstacle(&self) -> Option<&'static str> {
        if self.tcp && self.connections > LOOPBACK_PORTS {
            return Some("needs more ports than one address has");
        }
        (self.tenants && !is_root()).then_some("needs root")
    }

    pub fn binary(&self, options: &Options) -> PathBuf {
        match self.program {
            Program::Fpm => options.fpm.clone(),
            Program::OtherBuild => options.against.clone().unwrap(),
            Program::PhpFpm => testbed::oracle(),
            Program::NoPhp => env::current_exe().unwrap(),
            Program::Uwsgi => "uwsgi".into(),
            Program::SpawnFcgi => "spawn-fcgi".into(),
            Program::Fcgiwrap => "fcgiwrap".into(),
        }
    }

    /// The first pool is `www`. The others listen on `1.sock`, `2.sock` and so on.
    pub fn builder(&self, options: &Options) -> ServerBuilder {
        let pool = |number| {
            let (name, listen) = match number {
                0 => ("www".into(), "{listen}".into()),
                _ => (format!("pool{number}"), format!("{{dir}}/{number}.sock")),
            };
            let uid = FIRST_TENANT_UID + number;
            let identity = if self.tenants { format!("user = {uid}\ngroup = {uid}") } else { "{identity}".into() };
            let (workers, own, app) = (self.workers, self.pool, self.app.directives());
            format!("[{name}]\n{identity}\nlisten = {listen}\npm = static\npm.max_children = {workers}\n{own}\n{app}\n")
        };
        let builder = Server::builder(self.binary(options)).flags(&["-d", CACHE_NEW_FILES]).global(self.global);
        let builder = builder.ini(&(0..self.pools).map(pool).collect::<String>());
        self.app.install(if self.tcp { builder.tcp() } else { builder })
    }

    pub fn start(&self, options: &Options) -> Running {
        let builder = self.builder(options);
        let site = (self.app == App::WordPress).then(installed_wordpress);
        let root = site.as_ref().map_or_else(|| builder.scratch().path("www"), WordPress::root);
        let (roots, address, server, other) = match self.peer_arguments() {
            None => {
                let server = builder.start();
                testbed::until("it has its workers", || self.has_its_workers(&server));
                (vec![server.pid()], server.address().clone(), Some(server), None)
            }
            Some(arguments) => {
                let (daemon, roots) = self.start_peer(options, &builder, &arguments);
                (roots, Address::Unix(builder.scratch().path("www.sock")), None, Some((daemon, builder)))
            }
        };
        let request = Request { keep_alive: self.keep, ..self.app.request(&root) };
        let mut load = Load {
            protocol: Protocol::FastCgi,
            request: request.encode(),
            slow_request: (self.app == App::SomeSlow).then(|| request.param("QUERY_STRING", "slow").encode()),
            expect: self.app.expect(),
            keep: self.keep,
            connections: self.connections,
            in_flight: self.in_flight,
            pace: self.pace,
            patience: None,
        };
        let nginx = self.nginx.then(|| self.start_nginx(root, &address));
        if nginx.is_some() {
            let request = "GET /index.php HTTP/1.1\r\nHost: localhost\r\n\r\n".into();
            load = Load { protocol: Protocol::Http, request, keep: true, ..load };
        }
        let client = Client::new(&nginx.as_ref().map_or(address, |nginx| Address::loopback(nginx.port())), load);
        Running { client, roots, _nginx: nginx, server, _other: other, _site: site }
    }

    /// fpm is ready after three seconds, even if thousands of workers are still to start.
    pub fn has_its_workers(&self, server: &Server) -> bool {
        self.pool.contains("pm = ") || process::tree(server.pid()).len() > self.pools * self.workers
    }

    /// For the programs that do not take php-fpm's flags.
    fn peer_arguments(&self) -> Option<String> {
        let Self { workers, connections, .. } = self;
        Some(match self.program {
            Program::NoPhp => format!("ceiling {{listen}} {workers} {connections}"),
            Program::Uwsgi => format!(
                "--plugin php --master --processes {workers} --socket {{listen}} --disable-logging \
                 --php-ini /etc/php/{}/fpm/php.ini --php-set {CACHE_NEW_FILES}",
                php_version()
            ),
            Program::SpawnFcgi => format!("-F {workers} -s {{listen}} -P {{dir}}/pids -- {{root}}/program"),
            Program::Fcgiwrap => format!("-c {workers} -s unix:{{listen}}"),
            Program::Fpm | Program::OtherBuild | Program::PhpFpm => return None,
        })
    }

    fn start_peer(&self, options: &Options, builder: &ServerBuilder, arguments: &str) -> (Daemon, Vec<u32>) {
        let scratch = builder.scratch();
        let mut command = process::command(self.binary(options));
        command.args(builder.expand(arguments).split(' '));
        command.env("PHP_INI_SCAN_DIR", format!("/etc/php/{}/fpm/conf.d", php_version()));
        let daemon = Daemon::spawn(&mut command, scratch.path("output.log"));
        let mut roots = vec![daemon.pid()];
        match self.program {
            Program::NoPhp => daemon.wait_until("it listens", || scratch.read("output.log").contains(ceiling::READY)),
            Program::SpawnFcgi => {
                // It leaves its programs running and exits.
                let status = daemon.wait();
                roots = scratch.read("pids").lines().map(|pid| pid.parse().unwrap()).collect();
                roots.iter().for_each(|&pid| daemon.remember(pid));
                assert!(status.success(), "spawn-fcgi failed");
            }
            _ => daemon.wait_until("it has its workers", || process::tree(daemon.pid()).len() > self.workers),
        }
        assert!(fs::exists(scratch.path("www.sock")).unwrap(), "{} does not listen", self.label());
        (daemon, roots)
    }

    fn start_nginx(&self, root: PathBuf, upstream: &Address) -> Nginx {
        if self.program != Program::Uwsgi {
            let kept = if self.keep { self.connections.min(DOCUMENTED_KEEPALIVE) } else { 0 };
            return Nginx::builder_for(root, upstream).keep_alive(kept).start();
        }
        let (port, root) = (free_port(), root.display());
        let server = format!(
            "server {{
                listen 127.0.0.1:{port}; root {root}; keepalive_requests 1000000000;
                location / {{ include /etc/nginx/uwsgi_params; uwsgi_modifier1 14; uwsgi_pass unix:{upstream}; }}
            }}"
        );
        Nginx::with_http_block(port, 1, &server)
    }
}

/// A server of its own runs the installer, whose files fpm would otherwise carry from one opcache to the next.
fn installed_wordpress() -> WordPress {
    let (site, installer) = (WordPress::start(), Server::builder(testbed::oracle()).start());
    site.install(&Nginx::builder_for(site.root(), installer.address()).start());
    site
}
