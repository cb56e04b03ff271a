//! Collects a request's charges: for each limit, whom it counts and how much.

use std::net::IpAddr;
use std::sync::Arc;

use http::HeaderMap;
use smallvec::SmallVec;

use super::routing::MatchedRoutes;
use super::{Caller, Charge, Charges};
use crate::rules::{Counts, Limit, Per, PerPart, Subject};

/// The values that limits can count by.
pub(super) struct ChargeBuilder<'a> {
    pub caller: &'a Caller<'a>,
    pub cost: u64,
    /// `None` when a client is looked up by name, as are the two below.
    pub address: Option<IpAddr>,
    pub headers: Option<&'a HeaderMap>,
    pub routing: Option<&'a MatchedRoutes<'a>>,
}

impl ChargeBuilder<'_> {
    /// Adds a charge for each of `limits`, unless that count is already charged.
    pub fn charge<'l>(
        &self,
        charges: &mut Charges,
        limits: impl IntoIterator<Item = &'l Arc<Limit>>,
    ) {
        for limit in limits {
            let cost = if limit.counts == Counts::Cost { self.cost } else { 1 };
            if cost > 0
                && let Some(subject) = self.subject(limit)
                && !charges
                    .iter()
                    .any(|other| other.limit.id == limit.id && other.subject == subject)
            {
                charges.push(Charge { limit: limit.clone(), subject, cost });
            }
        }
    }

    fn subject(&self, limit: &Limit) -> Option<Subject> {
        match &limit.per {
            Per::Client => Some(self.caller.client.subject),
            Per::All => Some(limit.pool),
            Per::Each(parts) => self.combined(limit, parts),
        }
    }

    /// Part of the stored format.
    fn combined(&self, limit: &Limit, parts: &[PerPart]) -> Option<Subject> {
        // Plans share one scope of names. What is not the client's own belongs to one plan, or
        // the free plan's count for an address would be the paid plan's too.
        let owner = if parts.contains(&PerPart::Client) { "" } else { limit.owner.key() };
        let values: SmallVec<[_; 4]> = parts.iter().map(|part| self.value(limit, part)).collect();
        let address = match values.contains(&None) {
            true => Some(Subject::address(self.address?)),
            false => None,
        };
        let mut input: SmallVec<[&[u8]; 8]> = SmallVec::from_slice(&[b"per", owner.as_bytes()]);
        for value in values {
            // Tagged, so that no value can pass for somebody's address.
            input.extend(match value {
                Some(value) => [b"=", value],
                None => [b"@", &address.as_ref()?.0[..]],
            });
        }
        Some(Subject::of(&input))
    }

    /// `None` stands for the address, which is also what a request that lacks the value counts by.
    fn value(&self, limit: &Limit, part: &PerPart) -> Option<&[u8]> {
        match part {
            PerPart::Client => Some(&self.caller.client.subject.0),
            PerPart::Ip => None,
            PerPart::Header(name) => {
                // An upstream might read either of two values, so neither is believed.
                let mut values = self.headers?.get_all(name).iter();
                let value = values.next()?.as_bytes().trim_ascii();
                (!value.is_empty() && values.next().is_none()).then_some(value)
            }
            PerPart::Claim(name) => self.caller.claims.as_ref()?.get(name).map(str::as_bytes),
            PerPart::Param(name) => self.routing?.param(name, limit),
        }
    }
}
