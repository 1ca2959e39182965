//! Which pools a start with `skip_broken_pools` goes on with.

use testbed::Scratch;

use crate::load;

const INI: &str = "[global]\nskip_broken_pools = yes\n[*]\nlisten = /$pool.sock\npm = static\npm.max_children = 1\n";
const TOML: &str = "[global]\nskip_broken_pools = true\n\
                    [pool.'*']\nlisten = '/$pool.sock'\npm.mode = 'static'\npm.max_children = 1\n";

/// The first file is the main one. A pool with a setting of PHP's has a `+`.
fn survivors(files: &[(&str, &str)]) -> String {
    let scratch = Scratch::default();
    let paths: Vec<_> = files.iter().map(|(name, text)| scratch.write(name, scratch.expand(text))).collect();
    let Some(config) = load(paths[0].clone()).config else { return "refused".into() };
    let mark = |pool: &fpm::config::Pool| if pool.php.settings.is_empty() { "" } else { "+" };
    config.pools.iter().map(|pool| format!("{}{}", pool.name, mark(pool))).collect::<Vec<_>>().join(" ")
}

#[test]
fn in_ini_a_wrong_header_costs_the_pool_that_it_names_and_no_other() {
    for (header, expected) in [
        ("[list]", "list+ irc z"),
        ("[list", "irc z"),
        ("list]", "irc z"),
        ("list", "z"),
        ("[list-2", "list irc z"),
        ("[globalshop", "list irc z"),
        ("# list (global)", "list z"),
        ("[Global", "refused"),
        ("*]", "refused"),
    ] {
        let text = format!("{INI}[list]\n[irc]\n{header}\nphp_admin_value[open_basedir] = /x\n[z]\n");
        assert_eq!(survivors(&[("f.conf", &text)]), expected, "{header}");
    }
}

#[test]
fn in_toml_too() {
    for (header, expected) in [
        ("[pool.list.php_admin_value]", "list+ irc z"),
        ("[list.php_admin_value]", "irc z"),
        ("[pools.list.php_admin_value]", "irc z"),
        ("[pool.list.php_admin_value", "irc z"),
        ("[pool.list]]", "irc z"),
        ("[pool.list]", "irc z"),
        ("pool.list.php_admin_value]", "z"),
        ("chdir = '''", "list z"),
        ("[pool]\nlist.chdir = '/", "irc z"),
        ("[pool.globalshop", "list irc z"),
        ("[pool.'*'.php_admin_value", "refused"),
    ] {
        let text = format!("{TOML}[pool.list]\n[pool.irc]\n{header}\nopen_basedir = '/x'\n[pool.z]\n");
        assert_eq!(survivors(&[("f.toml", &text)]), expected, "{header}");
    }
}

#[test]
fn lines_that_are_included_into_a_section_count_there() {
    let confinement = "php_admin_value[open_basedir] = /x";
    for (lines, fragment, expected) in [
        ("[a]\ninclude = {dir}/d/*\n[b]", confinement, "a+ b"),
        ("[a]\ninclude = {dir}/d/*\n[b]", "\0", "b"),
        ("[a]\ninclude = {dir}/d/*\n[b]", "php_value[a] = 1\nlisten = /x", "a b"),
        ("include = {dir}/d/*\n[a]\n[b]", confinement, "a+ b+"),
        ("include = {dir}/d/*\n[a]\n[b]", "\0", "refused"),
    ] {
        assert_eq!(survivors(&[("f.conf", &format!("{INI}{lines}")), ("d/x", fragment)]), expected, "{lines}");
    }
}

#[test]
fn a_file_that_is_not_read_costs_the_pool_that_it_is_named_after() {
    for text in ["\0", "php_admin_value[open_basedir] = /x", "garbage"] {
        let main = format!("include = {{dir}}/d/*\n{INI}");
        for (name, expected) in
            [("d/z-my-a.com-limits.conf", "b"), ("d/z.b.conf", "my-a.com b"), ("d/z-global.conf", "my-a.com b")]
        {
            let files = [("f.conf", &*main), ("d/a.conf", "[my-a.com]"), ("d/b.conf", "[b]"), (name, text)];
            assert_eq!(survivors(&files), expected, "{name}: {text}");
        }
    }
}

#[test]
fn a_missing_folder_is_the_mistake_of_a_pool_only_in_its_own_file() {
    let (main, include) = (format!("{INI}include = {{dir}}/d/*\n"), "include = {dir}/none/*");
    assert_eq!(survivors(&[("f.conf", &format!("{main}[b]\n{include}")), ("d/a", "[a]")]), "refused");
    assert_eq!(survivors(&[("f.conf", &main), ("d/a", "[a]"), ("d/b", &format!("[b]\n{include}"))]), "a");
}

#[test]
fn of_two_pools_with_one_address_only_its_namesake_stays() {
    for (lines, expected) in [("[a]\nlisten = /b.sock\n[b]", "b c"), ("[a]\nlisten = 9000\n[b]\nlisten = 9000", "c")] {
        assert_eq!(survivors(&[("f.conf", &format!("{INI}{lines}\n[c]"))]), expected);
    }
}
