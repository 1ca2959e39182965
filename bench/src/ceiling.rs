//! The way in without PHP: processes that wait on one epoll set, read a request, answer, and arm its connection again.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::path::Path;

use fork::Fork;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use testbed::fastcgi::{END_REQUEST, Record, STDIN, STDOUT, encode};

pub const READY: &str = "listening";

/// Accepts all its connections before it forks, so that every process has each under the same number.
pub fn serve(socket: &Path, workers: usize, connections: usize) -> ! {
    let listener = UnixListener::bind(socket).unwrap();
    println!("{READY}");
    let connections: Vec<_> = listener.incoming().take(connections).map(Result::unwrap).collect();
    let epoll = Epoll::new(EpollCreateFlags::empty()).unwrap();
    let once = |index| EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLONESHOT, index as u64);
    for (index, connection) in connections.iter().enumerate() {
        epoll.add(connection, once(index)).unwrap();
    }
    for _ in 1..workers {
        if matches!(fork::fork().unwrap(), Fork::Child) {
            break;
        }
    }

    let request_end = Record::new(STDIN, 1, []).encode();
    let page = "Content-type: text/html; charset=UTF-8\r\n\r\nok";
    let reply = encode(&[Record::new(STDOUT, 1, page), Record::new(END_REQUEST, 1, [0; 8])]);
    let (mut events, mut buffer) = ([EpollEvent::empty()], [0; 16 << 10]);
    loop {
        let Ok(1) = epoll.wait(&mut events, EpollTimeout::NONE) else { continue };
        let index = events[0].data() as usize;
        let mut connection = &connections[index];
        let Ok(length @ 1..) = connection.read(&mut buffer) else { continue };
        if !buffer[..length].ends_with(&request_end) || connection.write_all(&reply).is_ok() {
            epoll.modify(connection, &mut once(index)).unwrap();
        }
    }
}
