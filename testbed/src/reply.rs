//! What a FastCGI or HTTP request came back with.

use std::fmt;

#[derive(Clone, Default, PartialEq)]
pub struct Reply {
    /// Over FastCGI, the code in the `Status` header, or 200 without one.
    pub status: u16,
    /// In the order sent.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    /// The FCGI_STDERR stream.
    pub stderr: String,
    /// The two fields of END_REQUEST.
    pub app_status: u32,
    pub protocol_status: u8,
}

impl Reply {
    /// The first header of that name, in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(sent, _)| sent.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_slice(&self.body) {
            Ok(value) => value,
            Err(error) => panic!("{error} in {self:?}"),
        }
    }

    /// The body of a reply that must have status 200.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert_eq!(self.status, 200, "{self:?}");
        self.text()
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply")
            .field("status", &self.status)
            .field("headers", &self.headers)
            .field("length", &self.body.len())
            .field("body", &String::from_utf8_lossy(&self.body[..self.body.len().min(4000)]))
            .field("stderr", &self.stderr)
            .field("end", &(self.app_status, self.protocol_status))
            .finish()
    }
}
