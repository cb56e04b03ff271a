//! The memory store's counts as bytes. A stored format: `docs/storage.md` gives the layout.

use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::long_counts::LongCount;
use super::{Memory, MemoryPartition, Successor};
use crate::algorithm::Meter;
use crate::clock::Moment;
use crate::rules::{LimitId, Subject};
use crate::store::{Counter, table};

/// In place of a long count's number of requests, which is never this.
const SHORT: u16 = 0;

/// Which counts to save.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selection {
    /// Those of long limits that have changed since they were last saved.
    Changed,
    /// Those of long limits.
    Long,
    /// Those of short limits too. It holds up a partition's requests, so it is for a stop or an upgrade.
    All,
}

impl Memory {
    /// Appends records of one partition's counts to `out`, and returns how many. Requests wait for
    /// at most 64 long counts at a time.
    pub fn save(
        &self,
        partition: usize,
        which: Selection,
        now: Moment,
        out: &mut Vec<u8>,
    ) -> usize {
        let (partition, all) = (&self.partitions[partition], which != Selection::Changed);
        let (words, mut saved) = (partition.lock().long.begin_save(), 0);
        for word in (0..words).rev() {
            let long = &mut partition.lock().long;
            // A change is saved even if it leaves nothing, as a reset does.
            let counts =
                long.take_word(word, all).filter(|(_, it)| !all || it.meter.is_in_use(now));
            saved += counts.map(|(counter, it)| put(counter, it.requests, &it.meter, out)).count();
        }
        if which == Selection::All {
            saved += partition.lock().put_short(now, out);
        }
        saved
    }

    /// Appends records of all of one partition's counts to `out`. Every later call on them goes to
    /// `successor` too.
    pub fn hand_over(
        &self,
        partition: usize,
        successor: Arc<dyn Successor>,
        now: Moment,
        out: &mut Vec<u8>,
    ) {
        let mut partition = self.partitions[partition].lock();
        for (counter, count) in partition.long.iter().filter(|(_, it)| it.meter.is_in_use(now)) {
            put(counter, count.requests, &count.meter, out);
        }
        partition.put_short(now, out);
        partition.successor = Some(successor);
    }

    /// Reads `records`, whose steady times are `shift` microseconds behind this process's. A later
    /// record of a counter replaces an earlier one. `None` at the first that is malformed.
    pub fn restore(&self, mut records: &[u8], shift: i64, now: Moment) -> Option<()> {
        while !records.is_empty() {
            let (subject, rest) = records.split_first_chunk()?;
            let (limit, mut rest) = rest.split_first_chunk()?;
            let counter = Counter { subject: Subject(*subject), limit: LimitId(*limit) };
            let requests = rest.try_get_u16_le().ok()?;
            let meter = Meter::decode(&mut rest, shift)?;
            records = rest;
            let mut partition = self.partitions[table::partition_of(counter.subject)].lock();
            if requests != SHORT {
                partition.long.restore(counter, LongCount { meter, requests }, now);
            } else if meter.is_in_use(now) {
                partition.short.remove(counter);
                partition.short.visit(counter, || meter, |_| ());
            }
        }
        Some(())
    }
}

impl MemoryPartition {
    fn put_short(&self, now: Moment, out: &mut Vec<u8>) -> usize {
        let counts = self.short.iter().filter(|(_, it)| it.is_in_use(now) && !it.holds_slots());
        counts.map(|(counter, meter)| put(counter, SHORT, meter, out)).count()
    }
}

fn put(counter: &Counter, requests: u16, meter: &Meter, out: &mut Vec<u8>) {
    out.put_slice(&counter.subject.0);
    out.put_slice(&counter.limit.0);
    out.put_u16_le(requests);
    meter.encode(out);
}
