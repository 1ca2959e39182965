//! From params to a script, PATH_INFO and PHP_SELF, for each web server's habits.

use std::os::unix::fs::symlink;

use testbed::{Server, ServerBuilder};

use super::{Twins, each, get, since};

/// Prints `SCRIPT_NAME|PATH_INFO|PHP_SELF|`, and then every variable that the lookup may touch.
const REPORT: &str = r"
    foreach (['SCRIPT_NAME', 'PATH_INFO', 'PHP_SELF'] as $name) echo $_SERVER[$name] ?? 'none', '|';
    ksort($_SERVER);
    foreach ($_SERVER as $name => $value) if (preg_match('/SCRIPT|PATH|ROOT|QUERY/', $name)) echo PHP_EOL, $name, '=', $value;
    echo PHP_EOL, __FILE__;";

/// SCRIPT_FILENAME, SCRIPT_NAME, other changes to the params, and a part of the reply.
type Row = (&'static str, &'static str, &'static [&'static str], &'static str);

fn site(base: ServerBuilder) -> ServerBuilder {
    symlink("a.php", base.scratch().path("www/link.php")).unwrap();
    symlink("data.txt", base.scratch().path("www/to-text.php")).unwrap();
    base.script("a.php", REPORT).script("sub/b c.php", REPORT).script("data.txt", REPORT).file("www/folder.php/x", "")
}

fn check(twins: &Twins<Server>, rows: &[Row]) {
    each(rows, |(file, name, changes, expected)| {
        let (file, name) = (format!("SCRIPT_FILENAME={file}"), format!("SCRIPT_NAME={name}"));
        twins.agree(expected, |server| get(server, "/uri", &[&[&*file, &*name], changes].concat()));
    });
}

#[test]
fn path_info_is_split_off() {
    let rows: &[Row] = &[
        ("{root}/a.php", "/a.php", &[], "</a.php|none|/a.php|"),
        ("{root}/a.php", "/a.php", &["PATH_INFO=/x/y"], "</a.php|/x/y|/a.php/x/y|"),
        ("{root}/a.php", "/a.php", &["PATH_INFO="], "</a.php||/a.php|"),
        ("{root}/a.php", "/a.php", &["PATH_INFO=/x", "PATH_TRANSLATED={root}/x"], "</a.php|/x|/a.php/x|"),
        ("{root}/a.php/x/y", "/a.php/x/y", &[], "</a.php/x/y|none|/a.php/x/y|"),
        ("{root}/a.php/x/y", "/a.php/x/y", &["PATH_INFO=/a.php/x/y"], "</a.php|/x/y|/a.php/x/y|"),
        ("{root}/a.php/x/y", "/a.php/x/y", &["PATH_INFO=/x/y"], "</a.php/x/y|/x/y|/a.php/x/y/x/y|"),
        ("{root}/a.php/x/y", "/a.php/x/y", &["PATH_INFO=/y"], "</a.php/x/y|/y|"),
        ("{root}/a.php/x/y", "/a.php/x/y", &["PATH_INFO="], "</a.php/x/y||"),
        ("{root}/a.php/x", "/a.php", &["PATH_INFO=/a.php/x", "PATH_TRANSLATED=/old"], "ORIG_PATH_TRANSLATED=/old"),
        ("{root}/a.php/", "/a.php/", &["PATH_INFO=/a.php/"], "</a.php|/|/a.php/|"),
        ("{root}/a.php//x", "/a.php//x", &["PATH_INFO=/a.php//x"], "</a.php|//x|"),
        ("{root}/a.php/x", "/a.php/x", &["PATH_INFO=/a.php/x", "DOCUMENT_ROOT=/d/"], "\nPATH_TRANSLATED=/d/x"),
        ("{root}/a.php/x", "/a.php/x", &["PATH_INFO=/a.php/x", "-DOCUMENT_ROOT"], "</a.php|/x|"),
        ("{root}/a.php/x", "/other", &["PATH_INFO=/other/x", "-DOCUMENT_ROOT"], "</other|/x|"),
        ("{root}/a.php/x", "", &["-SCRIPT_NAME", "PATH_INFO=/a.php/x"], "</a.php|/x|"),
        ("{root}/a.php", "", &["-SCRIPT_NAME"], "<none|none||"),
        ("{root}//sub/./b c.php", "/sub/b c.php", &[], "\n{root}/sub/b c.php>"),
        ("{root}/link.php", "/link.php", &[], "SCRIPT_FILENAME={root}/link.php"),
        ("", "/a.php", &["-SCRIPT_FILENAME", "PATH_TRANSLATED={root}/a.php"], "</a.php|none|/a.php|"),
        (
            "{root}/a.php",
            "/a.php",
            &["PATH_INFO=/a.php/x", "SERVER_SOFTWARE=Microsoft-IIS/10.0"],
            "</a.php|/x|/a.php/x|",
        ),
        ("{root}/a.php", "/a.php", &["PATH_INFO=/a.php", "SERVER_SOFTWARE=Microsoft-IIS/10.0"], "</a.php|none|/a.php|"),
    ];
    check(&Twins::start(site), rows);
}

#[test]
fn apache_conventions() {
    const PATH_TRANSLATED: &str = "PATH_TRANSLATED={root}/a.php/x";
    let rows: &[Row] = &[
        ("proxy:fcgi://h:9{root}/a.php", "/a.php", &[], "</a.php|none|/a.php|"),
        ("PROXY:FCGI://h{root}/a.php?q=1", "/a.php", &[], "\nSCRIPT_FILENAME={root}/a.php\n"),
        ("proxy:balancer://pool{root}/a.php/x", "/a.php/x", &[], "</a.php|/x|/a.php/x|"),
        ("proxy:fcgi://h:9{root}/a.php/x?q=1", "/a.php/x", &[], "</a.php|/x|"),
        ("proxy:fcgi://h:9{root}/a.php/x+y", "/a.php/x+y", &[], "</a.php|/x+y|"),
        ("proxy:fcgi://h:9{root}/a.php/x", "/a.php", &["PATH_INFO=/x"], "</a.php|/x|/a.php/x|"),
        ("proxy:fcgi://h:9{root}/a.php/x", "/a.php", &["PATH_INFO=/other"], "|/x|"),
        ("proxy:fcgi://h:9{root}/a.php", "/a.php", &["PATH_INFO=/x", "REDIRECT_URL=/pretty"], "</a.php|/x|"),
        ("proxy:fcgi://h:9{root}/sub/b c.php", "/sub/b c.php", &[], "\n{root}/sub/b c.php>"),
        ("proxy:fcgi://h:9", "/a.php", &[], "Status: 404"),
        (
            "{root}/php.fcgi",
            "/php.fcgi",
            &["PATH_INFO=/a.php/x", PATH_TRANSLATED, "REDIRECT_URL=/a.php/x"],
            "</a.php|/x|/a.php/x|",
        ),
        (
            "{root}/php.fcgi",
            "/php.fcgi",
            &["PATH_INFO=/a.php", "PATH_TRANSLATED={root}/a.php", "REDIRECT_URL=/a.php"],
            "</a.php|none|/a.php|",
        ),
        ("{root}/a.php", "/a.php", &["PATH_INFO=/x", "REDIRECT_URL=/pretty"], "</a.php|none|/a.php|"),
    ];
    check(&Twins::start(site), rows);
}

#[test]
fn apaches_encoded_paths_are_decoded_as_far_as_this_version_goes() {
    const ENCODED: &str = "proxy:fcgi://h:9{root}/a.php/x%20y+%2541";
    let rows: &[Row] = &[
        (
            ENCODED,
            "/a.php/x y+%41",
            &[],
            since("8.3", "</a.php|/x y+%41|", since("8.2", "</a.php|/x%20y", "</a.php/x y")),
        ),
        (ENCODED, "/a.php/x%20y+%2541", &[], since("8.3", "</a.php|/x y+%41|", "</a.php|/x%20y")),
        (ENCODED, "/other", &[], "</other|/x"),
        (ENCODED, "/a.php", &["PATH_INFO=/other"], "|/x%20y+%2541|"),
        ("proxy:fcgi://h:9{root}/sub/b%20c.php", "/sub/b c.php", &[], "Status: 404"),
    ];
    check(&Twins::start(site), rows);
}

#[test]
fn a_setting_has_apaches_paths_decoded_as_a_whole() {
    testbed::needs_php!("8.5");
    let rows: &[Row] = &[
        ("proxy:fcgi://h:9{root}/sub/b%20c.php", "/sub/b c.php", &[], "\n{root}/sub/b c.php>"),
        ("proxy:fcgi://h:9{root}/sub/b%20c.php/x%2541", "/sub/b c.php/x%41", &[], "</sub/b c.php|/x%41|"),
        ("proxy:fcgi://h:9{root}/a.php/x%2541", "/a.php/xA", &[], "</a.php/xA|/x%41|"),
        ("proxy:fcgi://h:9{root}/a.php%3Fx?q=1", "/a.php", &[], "Status: 404"),
        ("proxy:fcgi://h:9{root}/sub/%2E%2E/a.php", "/a.php", &[], "Status: 404"),
        ("{root}/sub/b%20c.php", "/sub/b c.php", &[], "Status: 404"),
    ];
    check(&Twins::start(|base| site(base).pool("php_admin_flag[fastcgi.script_path_encoded] = off")), rows);
}

#[test]
fn ini_settings_change_the_lookup() {
    let with = |settings: &[&str]| Twins::start(|base| site(base).flags(settings));
    let without_fixing: &[Row] = &[
        ("{root}/a.php", "/a.php", &[], "</a.php|none|/a.php|"),
        ("{root}/a.php", "/a.php", &["PATH_INFO=/x"], "</a.php|/x|/x|"),
        ("{root}/a.php/x", "/a.php/x", &[], "No input file specified."),
        ("{root}/a.php/x.php", "/a.php/x.php", &[], "No input file specified."),
        ("{root}/a.php", "/a.php", &["PATH_TRANSLATED={root}/sub/b c.php"], "\n{root}/sub/b c.php>"),
    ];
    check(
        &Twins::start(|base| site(base).pool("php_admin_flag[cgi.fix_pathinfo] = off\nsecurity.limit_extensions =")),
        without_fixing,
    );
    check(
        &with(&["-d", "cgi.fix_pathinfo=0", "-d", "cgi.discard_path=1"]),
        &[("{root}/a.php", "/a.php", &["PATH_TRANSLATED={root}/sub/b c.php"], "\n{root}/a.php>")],
    );
    check(
        &with(&["-d", "doc_root={root}"]),
        &[("{root}/a.php", "/a.php", &["-DOCUMENT_ROOT"], "DOCUMENT_ROOT={root}\n")],
    );
}

#[test]
fn a_cached_script_outlasts_its_permissions_and_its_file() {
    let twins = Twins::start(|base| {
        site(base).flags(&["-d", "opcache.file_update_protection=0", "-d", "opcache.revalidate_freq=600"])
    });
    twins.agree("</a.php|", |server| {
        (0..3).for_each(|_| drop(server.get("/a.php").ok()));
        server.chmod("www/a.php", 0);
        get(server, "/a.php", &[])
    });
    twins.agree("</a.php|", |server| {
        std::fs::remove_file(server.path("www/a.php")).unwrap();
        get(server, "/a.php", &[])
    });
}

#[test]
fn requests_that_run_no_script() {
    const NOT_FOUND: &str = "<File not found.\n>\nstderr: <Primary script unknown>";
    let rows: &[Row] = &[
        ("{root}/a.php", "/a.php", &["-REQUEST_METHOD"], "<>\nstderr: <>"),
        ("", "/a.php", &["-SCRIPT_FILENAME"], NOT_FOUND),
        ("{root}/missing.php", "/missing.php", &[], NOT_FOUND),
        ("{root}/missing/a.php/x", "/missing/a.php/x", &[], NOT_FOUND),
        ("{root}/missing.php", "/missing.php", &["REQUEST_METHOD=HEAD"], "Status: 404 Not Found\n"),
        ("{root}/sub/../a.php", "/a.php", &[], NOT_FOUND),
        ("{root}/sub/", "/sub/", &[], NOT_FOUND),
        ("{root}/sub", "/sub", &[], "<Access denied.\n>"),
        ("{root}/data.txt", "/data.txt", &[], "<Access denied.\n>"),
        ("{root}/to-text.php", "/to-text.php", &[], "\n{root}/data.txt>"),
        (
            "{root}/closed.php",
            "/closed.php",
            &[],
            "Unable to open primary script: {root}/closed.php (Permission denied)",
        ),
    ];
    let twins = Twins::start(|base| {
        let base = site(base).script("closed.php", "").flags(&["-d", "expose_php=1"]);
        base.scratch().chmod("www/closed.php", 0);
        base
    });
    check(&twins, rows);
    twins.both_say("<No input file specified.\n>", |server| get(server, "/folder.php", &[]));
    twins.differ("An empty `SCRIPT_FILENAME`", [NOT_FOUND, "Status: 403"], |server| {
        get(server, "/", &["SCRIPT_FILENAME="])
    });

    let twins = Twins::start(|base| site(base).pool("php_admin_value[open_basedir] = {root}/sub"));
    check(&twins, &[("{root}/a.php", "/a.php", &[], "open_basedir restriction in effect")]);
}
