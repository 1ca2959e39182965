//! Finds the script that a request means, and corrects the params that describe it, by php-fpm's rules.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::fastcgi::Params;

pub struct Rules<'a> {
    pub fix_pathinfo: bool,
    pub discard_path: bool,
    pub doc_root: Option<&'a [u8]>,
    /// Whether a path from Apache's proxy is percent-decoded as a whole. If not, its tail may still be decoded to find
    /// it in `SCRIPT_NAME`, and to be the `PATH_INFO`.
    pub decode_path: bool,
    pub match_decoded_path_info: bool,
    pub decode_path_info: bool,
}

#[derive(Default)]
pub struct Script {
    /// Empty when there is no script.
    pub path: Vec<u8>,
    /// `None` when the request does not say which script it wants.
    pub uri: Option<Vec<u8>>,
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn owned(params: &Params, name: &str) -> Option<Vec<u8>> {
    params.get(name.as_bytes()).map(<[u8]>::to_vec)
}

/// Sets or removes a param, keeping the old value as `ORIG_<name>`.
fn replace(params: &mut Params, name: &str, value: Option<&[u8]>) {
    if let Some(old) = owned(params, name) {
        params.set(format!("ORIG_{name}").as_bytes(), &old);
    }
    match value {
        Some(value) => params.set(name.as_bytes(), value),
        None => params.remove(name.as_bytes()),
    }
}

fn correct(params: &mut Params, name: &str, value: &[u8]) {
    if params.get(name.as_bytes()) != Some(value) {
        replace(params, name, Some(value));
    }
}

fn decode(text: &[u8]) -> Vec<u8> {
    percent_encoding::percent_decode(text).take_while(|&byte| byte != 0).collect()
}

/// The path in Apache's `proxy:fcgi://host/path?query`.
fn strip_proxy(name: &[u8]) -> Option<&[u8]> {
    let after = |scheme: &str| {
        name.split_at_checked(scheme.len()).filter(|(start, _)| start.eq_ignore_ascii_case(scheme.as_bytes()))
    };
    let (_, rest) = after("proxy:fcgi://").or_else(|| after("proxy:balancer://"))?;
    let path = &rest[memchr::memchr(b'/', rest)?..];
    path.split(|&byte| byte == b'?').next()
}

pub fn locate(params: &mut Params, rules: &Rules, exists: impl Fn(&[u8]) -> bool) -> Script {
    let Some(mut path) = owned(params, "SCRIPT_FILENAME").or_else(|| owned(params, "PATH_TRANSLATED")) else {
        return Script::default();
    };
    if params.get(b"SERVER_SOFTWARE").is_some_and(|software| software.starts_with(b"Microsoft-IIS"))
        && let (Some(info), Some(name)) = (owned(params, "PATH_INFO"), owned(params, "SCRIPT_NAME"))
        && let Some(rest) = info.strip_prefix(&name[..])
    {
        replace(params, "PATH_INFO", Some(rest).filter(|rest| !rest.is_empty()));
    }
    let proxied = params.get(b"SCRIPT_FILENAME").and_then(strip_proxy).map(<[u8]>::to_vec);
    if let Some(stripped) = &proxied {
        path = if rules.decode_path { decode(stripped) } else { stripped.clone() };
        params.set(b"SCRIPT_FILENAME", &path);
    }
    let uri = if rules.fix_pathinfo {
        fix_path(params, &mut path, proxied.is_some(), rules, exists);
        owned(params, "SCRIPT_NAME")
    } else {
        path = owned(params, "PATH_TRANSLATED").filter(|_| !rules.discard_path).unwrap_or(path);
        owned(params, "PATH_INFO").or_else(|| owned(params, "SCRIPT_NAME"))
    };
    if path.split(|&byte| byte == b'/').any(|segment| segment == b"..") {
        path.clear();
    }
    Script { path, uri }
}

fn fix_path(params: &mut Params, path: &mut Vec<u8>, proxied: bool, rules: &Rules, exists: impl Fn(&[u8]) -> bool) {
    if let Some(root) = rules.doc_root.filter(|_| params.get(b"DOCUMENT_ROOT").is_none()) {
        params.set(b"DOCUMENT_ROOT", root);
    }
    // mod_fastcgi names its handler as the script, and the real one in these two.
    let redirect = owned(params, "REDIRECT_URL").filter(|_| !proxied);
    let mut name = None;
    if let (Some(url), Some(translated)) = (&redirect, params.get(b"PATH_TRANSLATED"))
        && translated != path
    {
        (*path, name) = (translated.to_vec(), Some(&url[..]));
    }

    if path.is_empty() || !path.ends_with(b"/") && exists(path) {
        correct(params, "SCRIPT_FILENAME", path);
        if redirect.is_some() {
            replace(params, "PATH_INFO", None);
            replace(params, "PATH_TRANSLATED", None);
        }
    } else {
        // No longer path exists, so a hostile one costs a bounded number of lookups.
        let searched = &path[..path.len().min(libc::PATH_MAX as usize)];
        let end = memchr::memrchr2_iter(b'/', b'\\', searched).find(|&end| as_path(&path[..end]).is_file());
        if let Some(end) = end {
            let tail = path.split_off(end);
            let given_name = name.map(<[u8]>::to_vec).or_else(|| owned(params, "SCRIPT_NAME"));
            let renamed =
                if proxied { split_proxied(params, &tail, rules) } else { split_path_info(params, tail.len()) };
            correct(params, "SCRIPT_FILENAME", path);
            translate_path_info(params, path, given_name.filter(|_| !renamed || !proxied));
            name = name.filter(|_| !renamed);
        } else {
            replace(params, "SCRIPT_FILENAME", None);
            path.clear();
        }
    }
    if let Some(name) = name {
        correct(params, "SCRIPT_NAME", name);
    }
}

/// A `PATH_INFO` that includes the script's name is split in two. Says whether it was.
fn split_path_info(params: &mut Params, tail_length: usize) -> bool {
    let Some(info) = owned(params, "PATH_INFO").filter(|info| info.len() > tail_length) else { return false };
    let (name, tail) = info.split_at(info.len() - tail_length);
    params.set(b"ORIG_PATH_INFO", &info);
    correct(params, "SCRIPT_NAME", name);
    params.set(b"PATH_INFO", tail);
    true
}

/// Apache leaves the tail in both the path and the script's name. Says whether the name has changed.
fn split_proxied(params: &mut Params, tail: &[u8], rules: &Rules) -> bool {
    let mut path_info = tail.to_vec();
    let name = match (owned(params, "PATH_INFO"), owned(params, "SCRIPT_NAME")) {
        (Some(info), _) if info == tail => return false,
        (Some(info), _) => {
            params.set(b"ORIG_PATH_INFO", &info);
            Some(info)
        }
        (None, Some(name)) => {
            let decoded = if rules.match_decoded_path_info && !rules.decode_path { decode(tail) } else { tail.into() };
            let rest = name.strip_suffix(tail).or_else(|| name.strip_suffix(&decoded[..]));
            if rules.decode_path_info {
                path_info = decoded;
            }
            rest.filter(|rest| !rest.is_empty()).map(<[u8]>::to_vec)
        }
        (None, None) => None,
    };
    if let Some(name) = &name {
        correct(params, "SCRIPT_NAME", name);
    }
    params.set(b"PATH_INFO", &path_info);
    name.is_some()
}

fn translate_path_info(params: &mut Params, path: &[u8], name: Option<Vec<u8>>) {
    let root = match (params.get(b"DOCUMENT_ROOT"), name.or_else(|| owned(params, "SCRIPT_NAME"))) {
        (Some(root), _) => root.strip_suffix(b"/").unwrap_or(root),
        (None, Some(name)) if memchr::memmem::find(path, &name).is_some() => &path[..path.len() - name.len()],
        _ => return,
    };
    let translated = [root, params.get(b"PATH_INFO").unwrap_or_default()].concat();
    replace(params, "PATH_TRANSLATED", Some(&translated));
}

/// Applies `security.limit_extensions`, and gives the complaint if the script is refused.
pub fn check_extension(allowed: &[String], path: &[u8]) -> Result<(), String> {
    if allowed.is_empty()
        || allowed.iter().any(|extension| path.len() > extension.len() && path.ends_with(extension.as_bytes()))
    {
        return Ok(());
    }
    Err(format!(
        "Access to the script '{}' has been denied (see security.limit_extensions)",
        String::from_utf8_lossy(path)
    ))
}
