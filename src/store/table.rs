//! Per-client state within a fixed budget of memory.

use foldhash::fast::RandomState;
use parking_lot::{Mutex, MutexGuard};
use quick_cache::unsync::Cache;
use quick_cache::{Lifecycle, OptionsBuilder, Weighter};

use super::Counter;
use crate::classify::Subject;

/// Enough that threads rarely meet, and that growing one partition pauses no request for long.
pub const PARTITIONS: usize = 64;
/// The cache's own links, index and ghost entries, with the slack of tables that grow by doubling.
const OVERHEAD_BYTES: usize = 64;
/// The most that one state is reckoned to weigh, in bytes. One too heavy for its partition would be
/// dropped, and its client unlimited.
pub const HEAVIEST: usize = 16 * 1024;

/// A partition with this many entries takes room for all that its budget allows. To go on doubling
/// would overshoot the budget, and leave the smaller tables behind in the allocator.
const RESERVE_AT: usize = 1024;

pub trait Resident {
    fn heap_bytes(&self) -> usize;

    /// Whether it must never be evicted. The caller bounds how many are.
    fn is_pinned(&self) -> bool {
        false
    }
}

/// When full, it evicts the clients seen once before those seen again, so a flood of new clients
/// does not push out the heavy ones.
pub struct Table<V> {
    partitions: Box<[Mutex<Partition<V>>]>,
}

/// Some of a table's subjects, with all of their counters.
pub struct Partition<V> {
    cache: Cache<Counter, V, Policy, RandomState, Policy>,
    /// How many more entries to make room for at [`RESERVE_AT`]. 0 once that is done.
    to_reserve: usize,
}

impl<V: Resident> Table<V> {
    pub fn new(budget_bytes: usize) -> Self {
        let partition = |_| Mutex::new(Partition::new(budget_bytes / PARTITIONS));
        Self { partitions: (0..PARTITIONS).map(partition).collect() }
    }

    pub fn lock(&self, subject: Subject) -> MutexGuard<'_, Partition<V>> {
        self.partitions[partition_of(subject)].lock()
    }

    pub fn len(&self) -> usize {
        self.partitions.iter().map(|partition| partition.lock().len()).sum()
    }
}

pub fn partition_of(subject: Subject) -> usize {
    usize::from(subject.0[0]) % PARTITIONS
}

impl<V: Resident> Partition<V> {
    pub fn new(budget_bytes: usize) -> Self {
        let most_entries = budget_bytes / entry_bytes::<V>();
        let options = OptionsBuilder::new()
            .weight_capacity(budget_bytes as u64)
            .estimated_items_capacity(most_entries)
            .hot_allocation(0.8)
            // A ghost is the memory of an evicted key, and takes as much room as a whole entry.
            .ghost_allocation(0.125)
            .build()
            .expect("both capacities are set");
        let cache = Cache::with_options(options, Policy, RandomState::default(), Policy);
        Self { cache, to_reserve: most_entries.saturating_sub(RESERVE_AT) }
    }

    pub fn len(&self) -> usize {
        self.cache.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Counter, &V)> {
        self.cache.iter()
    }

    /// Changes a counter's state, and marks it as recently used, which protects it from eviction.
    pub fn visit<T>(
        &mut self,
        counter: Counter,
        new: impl FnOnce() -> V,
        change: impl FnOnce(&mut V) -> T,
    ) -> T {
        if let Some(mut state) = self.cache.get_mut(&counter) {
            return change(&mut state);
        }
        let mut state = new();
        let result = change(&mut state);
        if self.to_reserve > 0 && self.cache.len() >= RESERVE_AT {
            self.cache.reserve(std::mem::take(&mut self.to_reserve));
        }
        self.cache.insert(counter, state);
        result
    }

    /// Like [`Partition::visit`], but not marked as used again: for the later steps of one request.
    pub fn revisit<T>(
        &mut self,
        counter: Counter,
        new: impl FnOnce() -> V,
        change: impl FnOnce(&mut V) -> T,
    ) -> T {
        if let Some(mut state) = self.cache.peek_mut(&counter) {
            return change(&mut state);
        }
        self.visit(counter, new, change)
    }

    pub fn if_present<T>(
        &mut self,
        counter: Counter,
        change: impl FnOnce(&mut V) -> T,
    ) -> Option<T> {
        self.cache.peek_mut(&counter).map(|mut state| change(&mut state))
    }

    pub fn remove(&mut self, counter: Counter) {
        self.cache.remove(&counter);
    }
}

const fn entry_bytes<V>() -> usize {
    size_of::<(Counter, V)>() + OVERHEAD_BYTES
}

#[derive(Clone)]
struct Policy;

impl<V: Resident> Weighter<Counter, V> for Policy {
    fn weight(&self, _: &Counter, state: &V) -> u64 {
        (entry_bytes::<V>() + state.heap_bytes()).min(HEAVIEST) as u64
    }
}

impl<V: Resident> Lifecycle<Counter, V> for Policy {
    type RequestState = ();

    fn is_pinned(&self, _: &Counter, state: &V) -> bool {
        state.is_pinned()
    }
}
