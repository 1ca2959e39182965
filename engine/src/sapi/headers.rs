//! Turns PHP's status and header list into a block of CGI headers, by php-fpm's rules.

use std::io::Write;

use crate::ffi::Options;

#[derive(Default)]
pub struct Headers {
    /// Each ends with CRLF.
    lines: Vec<u8>,
    block: Vec<u8>,
}

fn is_named(line: &[u8], name: &str) -> bool {
    line.len() > name.len() + 2 && line[..name.len()].eq_ignore_ascii_case(name.as_bytes())
}

impl Headers {
    pub fn add(&mut self, line: &[u8]) {
        if !line.is_empty() {
            self.lines.extend_from_slice(line);
            self.lines.extend_from_slice(b"\r\n");
        }
    }

    /// `status_line` is what the script gave as `HTTP/1.1 418 Tea`, and `reason` PHP's own text for the code.
    pub fn finish(&mut self, code: i32, status_line: Option<&[u8]>, reason: Option<&[u8]>, options: Options) -> &[u8] {
        let Self { lines, block } = self;
        let each_line = || lines.split_inclusive(|&byte| byte == b'\n');
        block.clear();
        if options.nph || code != 200 {
            let after_protocol =
                status_line.and_then(|line| Some(&line[memchr::memchr(b' ', line).filter(|&at| at >= 5)?..]));
            match (status_line, after_protocol) {
                (Some(line), _) if options.rfc2616_headers => block.extend([line, b"\r\n"].concat()),
                (_, Some(rest)) => block.extend([b"Status:", rest, b"\r\n"].concat()),
                _ if each_line().any(|line| is_named(line, "Status:")) => {}
                _ => {
                    let _ = write!(block, "Status: {code}");
                    block.extend(reason.map(|reason| [b" ", reason].concat()).unwrap_or_default());
                    block.extend(b"\r\n");
                }
            }
        }
        let mut has_status = !block.is_empty();
        for line in each_line() {
            let is_surplus_status = is_named(line, "Status:") && std::mem::replace(&mut has_status, true);
            if !(is_surplus_status || code == 304 && is_named(line, "Content-Type:")) {
                block.extend_from_slice(line);
            }
        }
        block.extend_from_slice(b"\r\n");
        lines.clear();
        block
    }
}
