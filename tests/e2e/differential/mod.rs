//! fpm against php-fpm: the same configurations and requests go to both, and what comes back is compared.
//!
//! Each comparison also names a piece of the expected answer, so that two servers failing alike do not pass.

mod access_log;
mod command_line;
mod confinement;
mod defects;
mod dialect;
mod functions;
mod ini_layers;
mod inventory;
mod layouts;
mod listeners;
mod processes;
mod protocol;
mod repeats;
mod responses;
mod script_lookup;
mod settings;
mod status;
mod variables;
mod versions;

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};

use testbed::{Reply, Request, Server, ServerBuilder, oracle, php_is_at_least};

use crate::fpm;

/// One thing for each of the two programs: a [`ServerBuilder`] or a running [`Server`].
struct Twins<T> {
    ours: T,
    theirs: T,
}

impl Twins<ServerBuilder> {
    fn new(configure: impl Fn(ServerBuilder) -> ServerBuilder) -> Self {
        // One worker, so that what a request leaves behind meets the next one.
        let [ours, theirs] = [fpm(), Server::builder(oracle())].map(|base| configure(base.pool("pm.max_children = 1")));
        Self { ours, theirs }
    }
}

impl Twins<Server> {
    #[track_caller]
    fn start(configure: impl Fn(ServerBuilder) -> ServerBuilder) -> Self {
        let Twins { ours, theirs } = Twins::new(configure);
        Self { theirs: theirs.start(), ours: ours.start() }
    }

    /// For a test that must not wait on php-fpm for what only fpm does.
    fn is_ours(&self, server: &Server) -> bool {
        std::ptr::eq(server, &self.ours)
    }
}

trait Placeholders {
    fn fill(&self, text: &str) -> String;
}

impl Placeholders for Server {
    fn fill(&self, text: &str) -> String {
        self.expand(text)
    }
}

impl Placeholders for ServerBuilder {
    fn fill(&self, text: &str) -> String {
        self.expand(text)
    }
}

impl<T: Placeholders> Twins<T> {
    /// What `look` sees of fpm and of php-fpm, with each one's folder and address turned back into placeholders.
    fn observe(&self, look: impl Fn(&T) -> String) -> (String, String) {
        let [theirs, ours] = [&self.theirs, &self.ours].map(|side| {
            ["{dir}", "127.0.0.1:{port}"].iter().fold(look(side), |text, name| text.replace(&side.fill(name), name))
        });
        (ours, theirs)
    }

    /// Both show the same, and it contains `expected`.
    #[track_caller]
    fn agree(&self, expected: &str, look: impl Fn(&T) -> String) {
        let (ours, theirs) = self.observe(look);
        assert_contains("php-fpm", &theirs, expected);
        assert!(ours == theirs, "\n--- fpm\n{}\n--- php-fpm\n{}\n---", excerpt(&ours), excerpt(&theirs));
    }

    /// Both show `expected`, whatever else they say around it.
    #[track_caller]
    fn both_say(&self, expected: &str, look: impl Fn(&T) -> String) {
        let (ours, theirs) = self.observe(look);
        assert_contains("php-fpm", &theirs, expected);
        assert_contains("fpm", &ours, expected);
    }

    /// They differ on purpose, as the row of docs/migrating.md that begins with `topic` explains.
    #[track_caller]
    fn differ(&self, topic: &str, [expected_ours, expected_theirs]: [&str; 2], look: impl Fn(&T) -> String) {
        let (ours, theirs) = self.observe(look);
        assert_contains("php-fpm", &theirs, expected_theirs);
        assert_contains("fpm", &ours, expected_ours);
        assert_ne!(ours, theirs);
        assert_documented(topic);
    }
}

#[track_caller]
fn assert_documented(topic: &str) {
    let page = include_str!("../../../docs/migrating.md");
    assert!(page.contains(&format!("\n| {topic} |")), "docs/migrating.md has no row for {topic:?}");
}

#[track_caller]
fn assert_contains(who: &str, text: &str, expected: &str) {
    let expected = expected.replace("{root}", "{dir}/www");
    assert!(text.contains(&expected), "{who} does not show {expected:?} in:\n{}", excerpt(text));
}

fn excerpt(text: &str) -> String {
    text.chars().take(6000).collect()
}

/// Checks every row of a table before it fails, so that one run shows all the differences.
#[track_caller]
fn each<Row: Debug + Copy>(rows: &[Row], check: impl Fn(Row)) {
    let fails = |row: &&Row| {
        let failed = catch_unwind(AssertUnwindSafe(|| check(**row))).is_err();
        if failed {
            eprintln!("^^^ in row {row:?}\n");
        }
        failed
    };
    let failures = rows.iter().filter(fails).count();
    assert!(failures == 0, "{failures} of {} rows failed", rows.len());
}

/// Adds the `later` rows from this PHP version on.
fn and_since<Row: Copy>(rows: &[Row], version: &str, later: &[Row]) -> Vec<Row> {
    [rows, since(version, later, &[])].concat()
}

/// What to expect from this PHP version on, and before it.
fn since<T>(version: &str, later: T, earlier: T) -> T {
    if php_is_at_least(version) { later } else { earlier }
}

/// All of a reply: its headers in order, `<BODY>`, the error stream and the end status.
fn show(reply: &Reply) -> String {
    let headers: String = reply.headers.iter().map(|(name, value)| format!("{name}: {value}\n")).collect();
    let (body, stderr, end) = (reply.text(), &reply.stderr, (reply.app_status, reply.protocol_status));
    format!("head:\n{headers}<{body}>\nstderr: <{stderr}>\nend: {end:?}")
}

/// A GET of `target` with `changes`: `NAME=value` sets a param and `-NAME` removes one.
fn request(server: &Server, target: &str, changes: &[&str]) -> Request {
    changes.iter().fold(server.request(target), |request, change| match change.split_once('=') {
        Some((name, value)) => request.param(name, server.expand(value)),
        None => request.without(&change[1..]),
    })
}

fn get(server: &Server, target: &str, changes: &[&str]) -> String {
    show(&server.send(&request(server, target, changes)))
}

/// Looks at the reply of a script that holds `code`, under a name that opcache has not met.
fn php<'a>(code: &'a str, changes: &'a [&str]) -> impl Fn(&Server) -> String + 'a {
    static SCRIPTS: AtomicUsize = AtomicUsize::new(0);
    let name = format!("case{}.php", SCRIPTS.fetch_add(1, Ordering::Relaxed));
    move |server| {
        server.script(&name, code);
        get(server, &format!("/{name}"), changes)
    }
}

/// The exit code and all output of a command.
fn run(setup: &ServerBuilder, arguments: &[&str]) -> String {
    let outcome = setup.run(&[&["-y", "{config}"], arguments].concat());
    format!("{}{}exit {}", outcome.stdout, outcome.stderr, outcome.code.unwrap_or(-1))
}

impl Twins<ServerBuilder> {
    /// `-tt` shows the same sections and values, and `expected` among them. fpm's own directives are left out.
    #[track_caller]
    fn load_alike(&self, flags: &[&str], expected: &str) {
        let (ours, theirs) = self.observe(|setup| run(setup, &[flags, &["-tt"]].concat()));
        assert_contains("php-fpm", &theirs, "exit 0");
        assert_contains("fpm", &ours, "exit 0");
        // The default of older versions, which `versions.rs` compares.
        let theirs =
            theirs.replace("listen.backlog = 511\n", since("8.2", "listen.backlog = 511\n", "listen.backlog = -1\n"));
        let (mut ours, theirs) = (dumped_lines(&ours), dumped_lines(&theirs));
        assert_contains("php-fpm", &(theirs.join("\n") + "\n"), &format!("{expected}\n"));

        let name = |line: &str| line.split_once(" = ").map_or("", |(name, _)| name).split('[').next().map(String::from);
        ours.retain(|line| line.contains('[') || theirs.iter().any(|known| name(known) == name(line)));
        let only_in = |one: &[&str], other: &[&str]| -> Vec<String> {
            one.iter().filter(|line| !other.contains(line)).map(|&line| line.into()).collect()
        };
        assert!(
            ours == theirs,
            "only fpm: {:#?}\nonly php-fpm: {:#?}",
            only_in(&ours, &theirs),
            only_in(&theirs, &ours)
        );
    }

    /// Both refuse the configuration with `message`.
    #[track_caller]
    fn refuse_alike(&self, message: &str) {
        let (ours, theirs) = self.observe(|setup| run(setup, &["-n", "-t"]));
        for (who, output) in [("php-fpm", theirs), ("fpm", ours)] {
            assert_contains(who, &output, message);
            assert_contains(who, &output, "ERROR: FPM initialization failed\nexit 78");
        }
    }
}

/// The `[section]` and `name = value` lines of `-tt`.
fn dumped_lines(output: &str) -> Vec<&str> {
    let notices = output.lines().filter_map(|line| Some(line.split_once("NOTICE: ")?.1));
    notices
        .filter_map(|text| text.strip_prefix('\t').or((text.starts_with('[') && text.ends_with(']')).then_some(text)))
        .collect()
}
