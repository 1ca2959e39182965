use clap::error::ErrorKind;
use fpm::cli::args::{Args, Command};
use fpm::config::{self, NoPhp};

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
fn the_default_file_under_a_prefix_is_our_own_unless_only_php_fpms_is_there() {
    let scratch = testbed::Scratch::default();
    let path = |name| config::default_path(name, Some(scratch.dir()), &mut NoPhp).unwrap();
    assert_eq!(path("fpm"), scratch.path("etc/fpm/fpm.toml"));
    let theirs = scratch.write("etc/php-fpm.conf", "");
    assert_eq!(path("fpm"), theirs);
    let ours = scratch.write("etc/fpm/fpm.toml", "");
    assert_eq!([path("fpm"), path("php-fpm8.4")], [ours, theirs]);
}

#[test]
fn the_name_or_debians_folder_implies_a_php_version() {
    let implied = |name, file: &str| config::implied_version(name, Some(file.as_ref())).map(|it| it.to_string());
    assert_eq!(implied("php-fpm8.4", "/etc/php/7.4/fpm/php-fpm.conf").as_deref(), Some("8.4"));
    assert_eq!(implied("fpm", "/etc/php/7.4/fpm/php-fpm.conf").as_deref(), Some("7.4"));
    assert_eq!(implied("php-fpm83", "a.conf").as_deref(), Some("8.3"));
    assert_eq!(implied("fpm", "/etc/./php//7.4/fpm/a.conf").as_deref(), Some("7.4"));
    assert_eq!(implied("php-fpm", "/etc/php/php-fpm.conf"), None);
}
