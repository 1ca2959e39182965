//! The part of a request's text that people are shown.

use percent_encoding::percent_decode;

/// Four bytes, each written as `%XX`.
const LONGEST_CHARACTER: usize = 12;

/// Leaves out all that may hold a secret: the query, a fragment, and the credentials and host of a whole URL.
pub fn path_of(target: &str) -> &str {
    let target = target.split(['?', '#']).next().unwrap_or_default();
    match target.split_once("://") {
        Some((scheme, rest)) if !scheme.contains('/') => rest.find('/').map_or("/", |start| &rest[start..]),
        _ => target,
    }
}

/// The start of a longer text, up to its last whole character, and an ellipsis.
pub fn of_cut(bytes: &[u8]) -> String {
    let mut ends = (0..=bytes.len()).rev().take(LONGEST_CHARACTER);
    let end = ends.find(|&end| ends_with_whole_character(&bytes[..end])).unwrap_or(bytes.len());
    format!("{}…", String::from_utf8_lossy(&bytes[..end]))
}

fn ends_with_whole_character(bytes: &[u8]) -> bool {
    let is_inside_escape = matches!(bytes, [.., b'%'] | [.., b'%', _]);
    let decoded: Vec<_> = percent_decode(bytes).collect();
    !is_inside_escape && decoded.utf8_chunks().last().is_none_or(|chunk| chunk.invalid().is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_path_is_shown() {
        for (target, path) in [
            ("/a/b?secret", "/a/b"),
            ("/a#secret", "/a"),
            ("https://ann:secret@example.org/a?b", "/a"),
            ("https://ann:secret@example.org", "/"),
            ("/archive/https://example.org/a", "/archive/https://example.org/a"),
            ("*", "*"),
        ] {
            assert_eq!(path_of(target), path);
        }
    }

    #[test]
    fn a_cut_falls_between_characters_whether_or_not_they_are_encoded() {
        for character in ["😀", "%F0%9F%98%80", "%20"] {
            let text = format!("/{character}{character}");
            for end in 1 + character.len()..text.len() {
                assert_eq!(of_cut(&text.as_bytes()[..end]), format!("/{character}…"));
            }
        }
    }
}
