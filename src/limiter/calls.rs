//! Turns charges into calls to a store, one for each subject, and says how each limit is to be treated.

use smallvec::{SmallVec, smallvec};

use super::counter::FleetView;
use crate::algorithm::Algorithm;
use crate::classify::{Charge, Subject};
use crate::rules::{Limit, OnStoreFailure};
use crate::store::{Action, Call, Mode, Op, Ops, Reach, Slot, Urgency};

/// A call, and for each of its ops the index of the charge that it is for.
pub(super) type Grouped = (Call, SmallVec<[usize; 2]>);

pub(super) fn by_subject(
    charges: &[Charge],
    actions: impl IntoIterator<Item = (usize, Action)>,
) -> SmallVec<[Grouped; 1]> {
    let mut groups = SmallVec::<[Grouped; 1]>::new();
    for (index, action) in actions {
        let Charge { limit, subject, .. } = &charges[index];
        let op = op(limit, action);
        let joins = |(call, _): &mut Grouped| call.subject == *subject && call.ops.try_push(op);
        match groups.iter_mut().position(joins).map(|group| &mut groups[group]) {
            Some((call, indices)) => {
                call.urgency = call.urgency.max(urgency(limit));
                indices.push(index);
            }
            None => groups.push((call(*subject, limit, action, urgency(limit)), smallvec![index])),
        }
    }
    groups
}

pub(super) fn call(subject: Subject, limit: &Limit, action: Action, urgency: Urgency) -> Call {
    Call { subject, ops: Ops::one(op(limit, action)), urgency }
}

/// As many calls as `actions` need, in order.
pub(super) fn calls(
    subject: Subject,
    limit: &Limit,
    actions: impl IntoIterator<Item = Action>,
    urgency: Urgency,
) -> impl Iterator<Item = Call> {
    let ops = actions.into_iter().map(|action| op(limit, action));
    Ops::chunks(ops).map(move |ops| Call { subject, ops, urgency })
}

fn op(limit: &Limit, action: Action) -> Op {
    Op { limit: limit.id, quota: limit.quota, action, reach: reach(limit) }
}

/// The action that asks for exactly one request's cost.
pub(super) fn take(charge: &Charge) -> Action {
    let mode = match &*charge.limit {
        Limit { shadow: true, .. } => Mode::Shadow,
        limit if counts_refused(limit) => Mode::CountRefused,
        _ => Mode::Enforced,
    };
    if holds_slots(&charge.limit) {
        Action::Acquire { slot: Slot(fastrand::u64(..1 << 53)), mode }
    } else {
        Action::Take { need: charge.cost, want: charge.cost, mode }
    }
}

pub(super) fn urgency(limit: &Limit) -> Urgency {
    if denies(limit) { Urgency::Patient } else { Urgency::Request }
}

pub(super) fn denies(limit: &Limit) -> bool {
    limit.on_store_failure == OnStoreFailure::Deny && !limit.shadow
}

/// Whether the local share must not decide this charge. It would let one guess through on each
/// gateway, which for a limit that guards a credential is more than the whole limit.
pub(super) fn denies_locally(Charge { limit, cost, .. }: &Charge, view: FleetView) -> bool {
    limit.guards_credential && limit.quota.limit() / u64::from(view.sharers(limit)) < *cost
}

/// Which regions share a limit's counts, if there are two.
pub(super) fn reach(limit: &Limit) -> Reach {
    if limit.per_region { Reach::ThisRegion } else { Reach::BothRegions }
}

/// Whether a shadow limit counts the requests that it has no room for, which are served all the
/// same. A quota must, or enforcing it later would start from too low a count. A rate does not, since
/// its count would then never recover, and it would report far more refusals than it would make.
pub(super) fn counts_past_limit(Limit { shadow, quota, .. }: &Limit) -> bool {
    *shadow
        && match quota.algorithm() {
            Algorithm::FixedWindow => true,
            Algorithm::RollingWindow | Algorithm::SlidingWindow | Algorithm::SlidingLog => {
                quota.is_long()
            }
            Algorithm::Gcra | Algorithm::LeakyBucket | Algorithm::Concurrency => false,
        }
}

pub(super) fn holds_slots(limit: &Limit) -> bool {
    limit.quota.algorithm() == Algorithm::Concurrency
}

pub(super) fn counts_refused(limit: &Limit) -> bool {
    limit.count_refused && !holds_slots(limit)
}
