use clap::error::ErrorKind;
use fpm::cli::args::{Args, Command};

fn parse(line: &str) -> Result<Args, ErrorKind> {
    Args::from_words(["fpm"].into_iter().chain(line.split_whitespace())).map_err(|error| error.kind())
}

#[test]
fn short_flags_combine_and_the_last_value_counts() {
    let args = parse("-ttFOR -c a -cb -n -e -dx=1 -d y --define=z=2 -y f.conf -p /p -g pid").unwrap();
    assert_eq!((args.test, args.daemonize()), (2, Some(false)));
    assert!(args.force_stderr && args.allow_root && args.no_php_ini && args.profile_info);
    assert_eq!(args.php_ini, Some("b".into()));
    assert_eq!(args.defines, ["x=1", "y", "z=2"]);
    assert_eq!([args.fpm_config, args.prefix, args.pid], ["f.conf", "/p", "pid"].map(|path| Some(path.into())));
}

#[test]
fn the_last_of_daemonize_and_nodaemonize_counts() {
    let cases = [("", None), ("-F -D", Some(true)), ("-D -F -F", Some(false)), ("--nodaemonize=1", Some(false))];
    for (line, expected) in cases.into_iter().chain([("-F start -D", Some(true)), ("-D start -F", Some(false))]) {
        assert_eq!(parse(line).unwrap().daemonize(), expected, "{line}");
    }
}

#[test]
fn flags_may_stand_on_both_sides_of_a_command() {
    let args = parse("-d a -y status reload www -d b --control /c").unwrap();
    assert_eq!(args.command, Some(Command::Reload { pool: Some("www".into()), changed: false }));
    assert_eq!((args.fpm_config, args.control), (Some("status".into()), Some("/c".into())));
    assert_eq!(args.defines, ["a", "b"]);
    assert_eq!(parse("status stop").unwrap().command, Some(Command::Status { pool: Some("stop".into()), json: false }));
}

#[test]
fn help_has_every_spelling_of_php_fpm() {
    for line in ["-h", "-?", "--help", "--usage", "reload -h", "help reload", "-y f help"] {
        assert_eq!(parse(line), Err(ErrorKind::DisplayHelp), "{line}");
    }
}

#[test]
fn wrong_words_are_refused() {
    for line in ["-x", "--nope", "stray", "-y", "reload www --changed", "migrate"] {
        assert!(parse(line).is_err_and(|kind| kind != ErrorKind::DisplayHelp), "{line}");
    }
}

#[test]
fn the_default_file_follows_the_name_of_the_program() {
    let path = |name: &str, prefix: Option<&str>| fpm::config::default_path(name.as_ref(), prefix.map(AsRef::as_ref));
    assert_eq!(path("/usr/sbin/fpm", None).to_str(), Some("/etc/fpm/fpm.toml"));
    assert_eq!(path("/usr/sbin/php-fpm8.4", None).to_str(), Some("/etc/php/8.4/fpm/php-fpm.conf"));
    assert_eq!(path("php-fpm8.4", Some("/opt/php")).to_str(), Some("/opt/php/etc/php-fpm.conf"));
    assert!(path("php-fpm", None).ends_with("php-fpm.conf"));
}
