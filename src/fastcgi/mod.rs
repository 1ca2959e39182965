//! The server side of FastCGI, as pure code: bytes go in, requests and bytes come out.

mod decoder;
mod params;
pub mod record;
#[cfg(test)]
mod tests;

pub use decoder::{Begin, Body, Decoder, Head, Malformed};
pub use params::{BodyLength, Params};

/// The most bytes of params that a request may have.
pub const MAX_PARAMS: usize = 1 << 20;

/// The replies that fpm gives when no script does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    BadGateway = 502,
    Unavailable = 503,
    Timeout = 504,
}

impl Failure {
    pub fn from_status(status: u16) -> Option<Self> {
        [Self::BadGateway, Self::Unavailable, Self::Timeout].into_iter().find(|&failure| failure as u16 == status)
    }

    pub fn page(self) -> &'static [u8] {
        match self {
            Self::BadGateway => b"Status: 502 Bad Gateway\r\nContent-Type: text/plain\r\n\r\nThe worker ended before it replied.\n",
            Self::Unavailable => {
                b"Status: 503 Service Unavailable\r\nRetry-After: 1\r\nContent-Type: text/plain\r\n\r\nNo worker is available.\n"
            }
            Self::Timeout => b"Status: 504 Gateway Timeout\r\nContent-Type: text/plain\r\n\r\nThe request took too long.\n",
        }
    }

    /// The whole reply and its length, built without allocating so that a signal handler can.
    pub fn reply(self, id: u16, with_farewell: bool) -> ([u8; 160], usize) {
        let (mut bytes, mut length, page) = ([0; 160], 0, self.page());
        let (header, end) =
            (record::header(record::STDOUT, id, page.len(), 0), record::end_request(id, record::COMPLETE));
        for part in [&header[..], page, &end, if with_farewell { &record::FAREWELL[..] } else { &[] }] {
            bytes[length..][..part.len()].copy_from_slice(part);
            length += part.len();
        }
        (bytes, length)
    }
}
