//! Which address a request came from.

use std::net::{IpAddr, SocketAddr};

use http::{HeaderMap, HeaderName};
use ipnet::{IpNet, Ipv6Net};

const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// The socket's peer or, behind trusted proxies, the rightmost `X-Forwarded-For` hop that is not
/// one of them. Hops further left are ignored, since the client may have forged them.
pub fn client_address(peer: IpAddr, headers: &HeaderMap, trusted: &[IpNet]) -> IpAddr {
    let is_trusted = |address: &IpAddr| trusted.iter().any(|network| network.contains(address));
    let mut address = peer.to_canonical();
    if !is_trusted(&address) {
        return address;
    }
    let lines = headers.get_all(X_FORWARDED_FOR).iter().rev();
    let hops = lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','));
    // A hop that cannot be read ends the walk at the proxy that reported it.
    for hop in hops.map(<[u8]>::trim_ascii).filter(|hop| !hop.is_empty()).map_while(parse_hop) {
        address = hop;
        if !is_trusted(&address) {
            break;
        }
    }
    address
}

/// The address itself, or for IPv6 the start of its /64.
pub(super) fn counted_address(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Net::new_assert(address, 64).network().into(),
        address => address,
    }
}

/// Some proxies add a port, or brackets.
fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?;
    let bare = hop.trim_matches(['[', ']']).parse::<IpAddr>();
    Some(bare.or_else(|_| hop.parse::<SocketAddr>().map(|hop| hop.ip())).ok()?.to_canonical())
}
