//! Opens the two ports, and shares out the files that the process may have open.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

/// The API server opens a connection for each call of a burst.
const BACKLOG: i32 = 4096;
/// For watches, writes, live reads and the metrics port.
const RESERVED_FILES: usize = 256;

/// How many connections each of the two users may have whose number others decide.
#[derive(Debug, PartialEq)]
pub struct Shares {
    pub polls: usize,
    pub webhook: usize,
}

impl Shares {
    /// Takes as many files as the system allows.
    pub fn of_this_process() -> Self {
        let most = getrlimit(Resource::Nofile).maximum;
        // If this is refused, the shares are smaller.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        Self::of(getrlimit(Resource::Nofile).current.and_then(|files| files.try_into().ok()).unwrap_or(usize::MAX))
    }

    fn of(files: usize) -> Self {
        let polls = (files / 4).clamp(16, 512);
        Self { polls, webhook: files.saturating_sub(polls + RESERVED_FILES).clamp(64, 1024) }
    }
}

/// `[::]` is every address of both families, and of IPv4 alone on a kernel without IPv6.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match Socket::new(Domain::for_address(address), Type::STREAM, None) {
        Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
            return listen((Ipv4Addr::UNSPECIFIED, address.port()).into());
        }
        socket => socket?,
    };
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::server::options::Args;

    #[test]
    fn the_shares_leave_files_for_the_api_server() {
        assert_eq!(Shares::of(1024), Shares { polls: 256, webhook: 512 });
        assert_eq!(Shares::of(usize::MAX), Shares { polls: 512, webhook: 1024 });
    }

    /// A test binds only to loopback, so this uses the IPv6 form of that address, which a socket for IPv6 alone cannot take.
    #[tokio::test]
    async fn the_default_addresses_are_ipv6_and_take_ipv4_too() {
        #[derive(Parser)]
        struct Serve {
            #[command(flatten)]
            args: Args,
        }
        let Args { listen: tls, metrics_listen, .. } = Serve::parse_from(["serve"]).args;
        assert_eq!([tls.ip(), metrics_listen.ip()], [Ipv6Addr::UNSPECIFIED; 2]);

        if Socket::new(Domain::IPV6, Type::STREAM, None).is_err() {
            return lab::notice("SKIPPED listening on IPv6: this kernel has none");
        }
        let listener = listen((Ipv4Addr::LOCALHOST.to_ipv6_mapped(), 0).into()).unwrap();
        std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, listener.local_addr().unwrap().port())).unwrap();
        listener.accept().await.unwrap();
    }
}
