//! Which primary holds which key.

use std::ops::RangeInclusive;

use redis::{FromRedisValue, Value};

use crate::config::settings::Address;

const SLOTS: u16 = 16_384;

/// A key's cluster slot: of the text in its first braces if there is any, or else of all of it.
pub fn slot(key: &[u8]) -> u16 {
    let tag = memchr::memchr(b'{', key).and_then(|open| {
        let rest = &key[open + 1..];
        Some(&rest[..memchr::memchr(b'}', rest)?]).filter(|tag| !tag.is_empty())
    });
    crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(key)) % SLOTS
}

/// A node's address as the node at `from` gives it. An empty host means the host of `from`, and
/// `?` that the address is unknown.
pub fn announced_address(host: &str, port: u16, from: &Address) -> Option<Address> {
    match host {
        "?" => None,
        "" => Some(Address { host: from.host.clone(), port }),
        host => Some(Address { host: host.into(), port }),
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Topology {
    /// In order of their first slot.
    pub primaries: Vec<Address>,
    /// Other nodes that can be asked about a cluster.
    pub replicas: Vec<Address>,
    /// The one primary is a proxy, which may have several servers behind it.
    pub is_proxy: bool,
    /// In order, each with its index in `primaries`. Empty unless this is a cluster.
    ranges: Vec<(RangeInclusive<u16>, usize)>,
}

impl Topology {
    pub fn single(primary: Address) -> Self {
        Self { primaries: vec![primary], ..Self::default() }
    }

    pub fn proxy(address: Address) -> Self {
        Self { is_proxy: true, ..Self::single(address) }
    }

    /// Reads the reply to CLUSTER SLOTS. `None` if no slot has an owner.
    pub fn cluster(rows: &[Vec<Value>], from: &Address) -> Option<Self> {
        let number = |value| u16::from_redis_value_ref(value).ok();
        let node = |value| {
            let [host, port, ..] = Value::as_sequence(value)? else { return None };
            let host = Option::<String>::from_redis_value_ref(host).ok()?;
            announced_address(&host.unwrap_or_default(), number(port)?, from)
        };
        let mut rows: Vec<_> = rows
            .iter()
            .filter_map(|row| {
                let [first, last, primary, replicas @ ..] = &row[..] else { return None };
                Some((number(first)?..=number(last)?, node(primary)?, replicas))
            })
            .collect();
        rows.sort_by_key(|(slots, ..)| *slots.start());

        let mut topology = Self::default();
        for (slots, primary, replicas) in rows {
            let known = topology.primaries.iter().position(|known| *known == primary);
            topology.ranges.push((slots, known.unwrap_or(topology.primaries.len())));
            if known.is_none() {
                topology.primaries.push(primary);
                topology.replicas.extend(replicas.iter().filter_map(node));
            }
        }
        topology.is_cluster().then_some(topology)
    }

    pub fn is_cluster(&self) -> bool {
        !self.ranges.is_empty()
    }

    /// The index in `primaries` of a slot's owner.
    pub fn owner(&self, slot: u16) -> Option<usize> {
        if !self.is_cluster() {
            return Some(0);
        }
        let after = self.ranges.partition_point(|(slots, _)| *slots.start() <= slot);
        let (slots, owner) = self.ranges[..after].last()?;
        slots.contains(&slot).then_some(*owner)
    }

    pub fn unserved_slots(&self) -> usize {
        (0..SLOTS).filter(|slot| self.owner(*slot).is_none()).count()
    }

    /// A key that the primary at `index` would hold. Nothing is stored under it.
    pub fn key_on(&self, index: usize) -> String {
        let mut keys = (0..1 << 18).map(|number| format!("weir:1:{{{number}}}"));
        keys.find(|key| self.owner(slot(key.as_bytes())) == Some(index)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(first: i64, last: i64, host: Option<&str>, port: i64) -> Vec<Value> {
        let host = host.map_or(Value::Nil, |host| Value::BulkString(host.into()));
        vec![Value::Int(first), Value::Int(last), Value::Array(vec![host, Value::Int(port)])]
    }

    #[test]
    fn slots_may_come_in_any_order_with_gaps_and_unknown_owners() {
        let asked = Address { host: "asked".into(), port: 1 };
        let rows = [
            row(300, 399, Some("b"), 2),
            row(10, 99, None, 1),
            row(100, 199, Some("?"), 3),
            row(500, 500, Some(""), 1),
            vec![Value::Int(600)],
        ];
        let topology = Topology::cluster(&rows, &asked).unwrap();
        assert_eq!(topology.primaries, [asked.clone(), Address { host: "b".into(), port: 2 }]);
        let owners = [9, 10, 99, 100, 300, 400, 500, 600].map(|slot| topology.owner(slot));
        assert_eq!(owners, [None, Some(0), Some(0), None, Some(1), None, Some(0), None]);
        assert_eq!(Topology::cluster(&[], &asked), None);
    }
}
