//! The kinds of worker beside `php`, and the dispatch modes.

mod cgi;
mod dispatch;
mod endings;
mod fastcgi;
mod frameworks;
mod isolation;
mod lifecycle;
mod opcache;
mod tasks;
mod watch;

use testbed::{Connection, Reply, Request, Server, ServerBuilder, until_some};

use crate::fpm;

/// One resident worker that runs `boot`, and then for each request the PHP in its param `CODE`.
fn resident(boot: &str) -> ServerBuilder {
    let script = format!("{boot} while (fpm_handle_request(function () {{ eval(getenv('CODE')); }})) {{}}");
    resident_script(&script)
}

fn resident_script(script: &str) -> ServerBuilder {
    fpm()
        .pool("pm.max_children = 1\nworker.kind = resident\nworker.script = {root}/worker.php")
        .pool("php_value[session.save_path] = {dir}/tmp")
        .script("worker.php", script)
}

/// PHP that writes its pid to `tmp/NAME.in` and goes on once `NAME.open` exists.
pub fn gate(name: &str) -> String {
    format!(
        "file_put_contents('{{dir}}/tmp/{name}.in', getmypid());
        while (!file_exists('{{dir}}/{name}.open')) usleep(2000);"
    )
}

pub trait Scripted {
    /// A request for `/run.php` with PHP in its param `CODE`.
    fn code(&self, code: &str) -> Request;
    fn eval(&self, code: &str) -> Reply;
    /// Sends a request and leaves its reply for later.
    fn begin(&self, request: &Request) -> Connection;
    /// Gives the pid of the process that has come to the gate.
    fn wait_at(&self, gate: &str) -> u32;
    fn open(&self, gate: &str);
    /// A pool as `fpm status --json` has it.
    fn report(&self, pool: &str) -> serde_json::Value;
}

impl Scripted for Server {
    fn code(&self, code: &str) -> Request {
        self.request("/run.php").param("CODE", self.expand(code))
    }

    #[track_caller]
    fn eval(&self, code: &str) -> Reply {
        self.send(&self.code(code))
    }

    fn begin(&self, request: &Request) -> Connection {
        let mut connection = self.connect();
        connection.send(request);
        connection
    }

    #[track_caller]
    fn wait_at(&self, gate: &str) -> u32 {
        until_some(&format!("a script is at {gate}"), || self.read(&format!("tmp/{gate}.in")).trim().parse().ok())
    }

    fn open(&self, gate: &str) {
        self.write(&format!("{gate}.open"), "");
    }

    fn report(&self, pool: &str) -> serde_json::Value {
        let report = self.run(&["status", pool, "--json"]).success().stdout;
        serde_json::from_str::<serde_json::Value>(&report).unwrap()["pools"][0].take()
    }
}

/// Bytes that neither compress nor repeat.
fn noise(length: usize) -> Vec<u8> {
    let states =
        std::iter::successors(Some(1u64), |state| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1)));
    states.map(|state| (state >> 56) as u8).take(length).collect()
}
