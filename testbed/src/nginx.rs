//! nginx on loopback in front of FastCGI servers. It never retries, so a failed request shows as one.

use std::ops::Deref;
use std::path::PathBuf;

use crate::process::{self, Daemon};
use crate::{Address, Scratch, Server, free_port, http, is_root};

pub struct NginxBuilder {
    root: PathBuf,
    upstreams: Vec<Address>,
    port: u16,
    keep_alive: usize,
    workers: usize,
    directives: String,
}

impl NginxBuilder {
    /// Keeps up to this many idle upstream connections; 0, the default, opens one for each request.
    pub fn keep_alive(self, connections: usize) -> Self {
        Self { keep_alive: connections, ..self }
    }

    /// Adds another server to the upstream, which is named `app`.
    pub fn upstream(mut self, address: &Address) -> Self {
        self.upstreams.push(address.clone());
        self
    }

    pub fn port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    /// Adds lines to the `server` block, ahead of the location that passes on `.php` files.
    pub fn directives(mut self, lines: &str) -> Self {
        self.directives += &format!("{lines}\n");
        self
    }

    #[track_caller]
    pub fn start(self) -> Nginx {
        let Self { root, upstreams, port, keep_alive, workers, directives } = self;
        let root = root.display();
        let servers = upstreams.iter().map(|address| match address {
            Address::Unix(_) => format!("server unix:{address} max_fails=0;"),
            Address::Tcp(_) => format!("server {address} max_fails=0;"),
        });
        let servers: String = servers.collect();
        let (idle, keep_conn) = match keep_alive {
            0 => (String::new(), "off"),
            _ => (format!("keepalive {keep_alive}; keepalive_requests 1000000000;"), "on"),
        };
        Nginx::with_http_block(
            port,
            workers,
            &format!(
                "upstream app {{ {servers} {idle} }}
                server {{
                    listen 127.0.0.1:{port} backlog=4096;
                    root {root};
                    index index.php;
                    client_max_body_size 0;
                    keepalive_requests 1000000000;
                    fastcgi_keep_conn {keep_conn};
                    fastcgi_next_upstream off;
                    {directives}
                    location ~ \\.php(/|$) {{
                        fastcgi_split_path_info ^(.+?\\.php)(/.*)$;
                        include /etc/nginx/fastcgi.conf;
                        fastcgi_param PATH_INFO $fastcgi_path_info if_not_empty;
                        fastcgi_param HTTP_HOST $http_host;
                        fastcgi_pass app;
                    }}
                }}"
            ),
        )
    }
}

/// Dereferences to an [`http::Client`] for it.
pub struct Nginx {
    daemon: Daemon,
    scratch: Scratch,
    client: http::Client,
    port: u16,
}

impl Nginx {
    pub fn builder(server: &Server) -> NginxBuilder {
        Self::builder_for(server.root(), server.address())
    }

    pub fn builder_for(root: PathBuf, upstream: &Address) -> NginxBuilder {
        let upstreams = vec![upstream.clone()];
        NginxBuilder { root, upstreams, port: free_port(), keep_alive: 0, workers: 1, directives: String::new() }
    }

    /// Starts nginx with the caller's own `upstream` and `server` blocks, one of which listens on `port`.
    #[track_caller]
    pub fn with_http_block(port: u16, workers: usize, blocks: &str) -> Self {
        let scratch = Scratch::default();
        // Workers that stay root can reach a pool's socket whatever its owner.
        let user = if is_root() { "user root;" } else { "" };
        let temporary =
            ["client_body", "fastcgi", "proxy", "scgi", "uwsgi"].map(|kind| format!("{kind}_temp_path tmp;"));
        let temporary = temporary.concat();
        let config = format!(
            "{user} daemon off; pid nginx.pid; worker_processes {workers}; error_log stderr warn;
            events {{ worker_connections 16384; }}
            http {{ access_log off; {temporary}\n{blocks}\n}}"
        );
        let mut command = process::command("nginx");
        command.args(["-e", "stderr", "-p"]).arg(scratch.dir()).arg("-c").arg(scratch.write("nginx.conf", config));
        let daemon = Daemon::spawn(&mut command, scratch.path("nginx.log"));
        daemon.wait_until("nginx listens", || scratch.path("nginx.pid").exists());
        Self { daemon, scratch, client: http::Client::new(port), port }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn pid(&self) -> u32 {
        self.daemon.pid()
    }

    /// The error log, from level `warn` up.
    pub fn log(&self) -> String {
        self.scratch.read("nginx.log")
    }
}

impl Deref for Nginx {
    type Target = http::Client;

    fn deref(&self) -> &http::Client {
        &self.client
    }
}
