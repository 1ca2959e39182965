//! An HTTP client for servers on loopback. It follows no redirect, uses no proxy and retries nothing.

use ureq::Agent;
pub use ureq::Error;

use crate::{PATIENCE, Reply};

/// Keeps its connections alive between requests.
pub struct Client {
    agent: Agent,
    port: u16,
}

impl Client {
    pub fn new(port: u16) -> Self {
        let config = Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        Self { agent: config.timeout_global(Some(PATIENCE)).build().into(), port }
    }

    #[track_caller]
    pub fn get(&self, target: &str) -> Reply {
        self.send("GET", target, &[], b"").unwrap()
    }

    #[track_caller]
    pub fn post(&self, target: &str, content_type: &str, body: impl AsRef<[u8]>) -> Reply {
        self.send("POST", target, &[("Content-Type", content_type)], body.as_ref()).unwrap()
    }

    pub fn send(&self, method: &str, target: &str, headers: &[(&str, &str)], body: &[u8]) -> Result<Reply, Error> {
        let mut request = ureq::http::Request::builder().method(method).uri(self.url(target));
        for &(name, value) in headers {
            request = request.header(name, value);
        }
        let mut response = match method {
            "GET" | "HEAD" => self.agent.run(request.body(())?)?,
            _ => self.agent.run(request.body(body)?)?,
        };
        let headers = response.headers().iter();
        Ok(Reply {
            status: response.status().as_u16(),
            headers: headers
                .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_ref()).into()))
                .collect(),
            body: response.body_mut().with_config().read_to_vec()?,
            ..Reply::default()
        })
    }

    pub fn url(&self, target: &str) -> String {
        format!("http://127.0.0.1:{}{target}", self.port)
    }
}

pub const FORM: &str = "application/x-www-form-urlencoded";
pub const MULTIPART: &str = "multipart/form-data; boundary=testbed-boundary";

/// A body of type [`MULTIPART`] with text fields and one file.
pub fn multipart(fields: &[(&str, &str)], file_field: &str, file_name: &str, content: &[u8]) -> Vec<u8> {
    let part = "--testbed-boundary\r\nContent-Disposition: form-data; name=";
    let fields: String = fields.iter().map(|(name, value)| format!("{part}\"{name}\"\r\n\r\n{value}\r\n")).collect();
    let head = format!("{fields}{part}\"{file_field}\"; filename=\"{file_name}\"\r\n\r\n");
    [head.as_bytes(), content, b"\r\n--testbed-boundary--\r\n"].concat()
}
