//! A front controller behind the nginx block of docs/web-servers.md, and the live page that watches it.

use std::io::Write;
use std::net::TcpStream;

use testbed::http::Client;
use testbed::{Nginx, Server, ServerBuilder, free_port};

use super::browser::Browser;
use crate::fpm;
use crate::kinds::{Scripted, gate};

pub struct Site {
    pub nginx: Nginx,
    pub server: Server,
    pub page: Browser,
}

impl Site {
    /// Its pool `www` has two static workers. The browser is ready first, so that it is not late for what follows.
    pub fn start(configure: impl FnOnce(ServerBuilder) -> ServerBuilder) -> Self {
        let front_controller = format!(
            "if ($gate = $_GET['gate'] ?? '') {{ {} }}
            if (isset($_GET['crash'])) posix_kill(getmypid(), 9);
            sleep((int) ($_GET['sleep'] ?? 0));
            http_response_code((int) ($_GET['status'] ?? 200));",
            gate("' . $gate . '")
        );
        let page = Browser::start();
        let server = configure(fpm().global("monitor.listen = {port}").script("index.php", &front_controller)).start();

        let port = free_port();
        let (_, rest) = include_str!("../../../docs/web-servers.md").split_once("```nginx\n").unwrap();
        let block = rest.split_once("```").unwrap().0.replace("127.0.0.1:9000", "unix:{listen}");
        let block = block.replace("listen 80;", &format!("listen 127.0.0.1:{port};")).replace("/srv/app", "{root}");
        assert!(block.contains(&port.to_string()), "the example has changed:\n{block}");
        Self { nginx: Nginx::with_http_block(port, 1, &server.expand(&block)), server, page }
    }

    /// Returns once the first poll has been drawn.
    pub fn open_page(&mut self) {
        self.page.visit(&Client::new(self.server.port()).url("/"));
        self.page.wait_until("!$('main').hidden");
    }

    /// Sends the target as it is, and does not wait for the reply.
    pub fn ask(&self, target: &str) -> TcpStream {
        let mut stream = TcpStream::connect(("127.0.0.1", self.nginx.port())).unwrap();
        stream.write_all(format!("GET {target} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        stream
    }

    /// Keeps a worker busy with `path` until the gate opens.
    pub fn occupy(&self, path: &str, gate: &str) -> TcpStream {
        let stream = self.ask(&format!("{path}?gate={gate}&token=secret"));
        self.server.wait_at(gate);
        stream
    }

    /// Waits until the page has drawn a poll that began after this call.
    pub fn await_poll(&mut self) {
        self.page.eval("performance.clearResourceTimings()");
        self.page.wait_until("performance.getEntriesByType('resource').length >= 2");
    }
}

/// The sections of `ondemand` pools that nobody asks.
pub fn quiet_pools(names: impl IntoIterator<Item = String>) -> String {
    let section = |(index, name)| {
        format!("[{name}]\n{{identity}}\nlisten = {{dir}}/{index}.sock\npm = ondemand\npm.max_children = 2\n")
    };
    names.into_iter().enumerate().map(section).collect()
}
