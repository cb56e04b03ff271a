//! Ports for servers that cannot choose their own.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};

/// A port that no other test takes, even while its server is down.
///
/// It lies below the range that the kernel gives to outgoing connections, and the UDP socket of
/// the same number tells other tests, in any process, that it is taken.
pub struct Port(UdpSocket);

impl Port {
    pub fn reserve() -> Self {
        let free = |port| {
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok().map(|_| Self(claim))
        };
        (0..1000).find_map(|_| free(fastrand::u16(20_000..32_000))).expect("a free port")
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    pub fn number(&self) -> u16 {
        self.address().port()
    }
}
