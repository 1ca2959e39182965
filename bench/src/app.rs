//! What the servers run, what the client asks of it, and what must come back.

use std::path::Path;

use testbed::{Request, ServerBuilder, process};

use crate::reply::Expect;

/// How many tasks one request of [`App::Tasks`] runs, one after another.
pub const TASKS: usize = 100;
/// Stands once in each line that [`App::Output`] writes.
pub const OUTPUT_MARK: &str = "captured";

pub const WAIT_FLAG: &str = "tmp/wait";
/// About 5 ms.
const COMPUTE: &str = "for ($i = 0, $sum = ''; $i < 30000; $i++) $sum = md5($sum);";
const WAIT: &str = "usleep(80000);";

#[derive(Clone, Copy, PartialEq)]
pub enum App {
    OneLine,
    /// A folder of `examples/`, prepared as for production.
    Example(&'static str),
    WordPress,
    Reply(usize),
    Upload(usize),
    Echoes,
    Headers,
    /// Every hundredth request sleeps for 20 ms.
    SomeSlow,
    Sleep,
    Computes,
    /// For 80 ms.
    Waits,
    /// Each request does one of the two, by chance.
    Mix,
    /// It waits while the file [`WAIT_FLAG`] exists, and computes otherwise.
    Switching,
    Output,
    Status,
    Tasks,
    Perl,
    Shell,
}

const PERL: &str = r#"#!/usr/bin/perl
use FCGI;
my $request = FCGI::Request();
while ($request->Accept() >= 0) { select(undef, undef, undef, 0.001); print "Content-Type: text/plain\r\n\r\nok" }
"#;

impl App {
    /// Writes `index.php`, `worker.php` for a resident or task pool, or `program`.
    pub fn install(self, builder: ServerBuilder) -> ServerBuilder {
        let code = match self {
            Self::OneLine | Self::Status => "echo 'ok';".into(),
            Self::Reply(size) => {
                format!("$block = str_repeat('x', 65536); for ($i = 0; $i < {size}; $i += 65536) echo $block;")
            }
            Self::Upload(size) => format!(
                "$body = fopen('php://input', 'r'); stream_set_chunk_size($body, 65536);
                for ($size = 0; !feof($body);) $size += strlen(fread($body, 65536));
                echo $size === {size} ? 'ok' : $size;"
            ),
            Self::Echoes => "for ($i = 0; $i < 10000; $i++) echo 'xxxxxxxxxx';".into(),
            Self::Headers => "echo $_SERVER['HTTP_X_HEADER_99'] === 'a value of some length' ? 'ok' : 'lost';".into(),
            Self::SomeSlow => "if (isset($_GET['slow'])) usleep(20000); echo 'ok';".into(),
            Self::Sleep => "usleep(50000); echo 'ok';".into(),
            Self::Computes => format!("{COMPUTE} echo 'ok';"),
            Self::Waits => format!("{WAIT} echo 'ok';"),
            Self::Mix => format!("if (mt_rand(0, 1)) {WAIT} else {COMPUTE} echo 'ok';"),
            Self::Switching => format!("if (file_exists('{{dir}}/{WAIT_FLAG}')) {WAIT} else {COMPUTE} echo 'ok';"),
            Self::Output => format!(
                "file_put_contents('php://stderr', str_repeat(str_pad('{OUTPUT_MARK}', 999, '.') . \"\\n\", 50));
                echo 'ok';"
            ),
            Self::Tasks => {
                let code = format!(
                    "for ($i = 0; $i < {TASKS}; $i++) fpm_task_wait(fpm_task('jobs', \"$i\"), 10) === \"$i\" or exit;
                    echo 'ok';"
                );
                let worker = "while (fpm_handle_task(fn (string $payload) => $payload));";
                return builder.script("index.php", &code).script("worker.php", worker);
            }
            Self::Example(name) => {
                // A copy, because the pool's user may be unable to read the checkout.
                let bench = Path::new(env!("CARGO_MANIFEST_DIR"));
                let example = bench.join("../examples").join(name);
                process::run(process::command("cp").arg("-RT").arg(example).arg(builder.expand("{root}"))).success();
                let mut prepare = process::command("php");
                prepare.arg(bench.join("production/prepare.php")).arg(builder.expand("{root}"));
                prepare.env("APP_CACHE_DIR", builder.expand("{dir}/tmp/cache"));
                process::run(prepare.env("COMPOSER_HOME", builder.expand("{dir}/composer"))).success();
                process::run(process::command("chmod").args(["-R", "a+rX", &builder.expand("{root}")])).success();
                return builder;
            }
            Self::WordPress => return builder,
            Self::Perl => return builder.executable("www/program", PERL),
            Self::Shell => {
                return builder.executable("www/program", "#!/bin/sh\nprintf 'Content-Type: text/plain\\r\\n\\r\\nok'");
            }
        };
        let worker = format!("$handle = function () {{ {code} }}; while (fpm_handle_request($handle));");
        builder.script("index.php", &code).script("worker.php", &worker)
    }

    /// Lines for the pool `www`, and any further pool.
    pub fn directives(self) -> &'static str {
        match self {
            Self::Example(_) => "env[APP_CACHE_DIR] = {dir}/tmp/cache",
            Self::Upload(_) => "php_admin_value[post_max_size] = 0",
            Self::Output => "catch_workers_output = yes",
            Self::Status => "pm.status_path = /status",
            Self::Tasks => {
                "task.pools = jobs
                [jobs]\n{identity}\npm = static\npm.max_children = 2
                worker.kind = task\nworker.script = {root}/worker.php"
            }
            _ => "",
        }
    }

    pub fn request(self, root: &Path) -> Request {
        let index = Request::get(root, "/index.php");
        match self {
            Self::Example(_) => Request::get(&root.join("public"), "/index.php").param("REQUEST_URI", "/hello/bench"),
            Self::WordPress => index.param("REQUEST_URI", "/"),
            Self::Upload(size) => index.post("application/octet-stream", vec![b'x'; size]),
            Self::Headers => (0..100)
                .fold(index, |request, n| request.param(&format!("HTTP_X_HEADER_{n}"), "a value of some length")),
            Self::Status => Request::get(root, "/status?json&full"),
            Self::Perl | Self::Shell => Request::get(root, "/program"),
            _ => index,
        }
    }

    pub fn expect(self) -> Expect {
        match self {
            Self::Example(_) => Expect::Containing("<h1>Hello, bench!</h1>"),
            Self::WordPress => Expect::Containing("Hello world!"),
            Self::Reply(size) => Expect::Filler(size),
            Self::Echoes => Expect::Filler(100_000),
            Self::Status => Expect::Containing("\"last request memory\""),
            _ => Expect::Exactly("ok"),
        }
    }
}
