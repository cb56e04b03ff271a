//! An estimate of the fleet's size, from the counts that Redis returns to heartbeats.
//!
//! An underestimate gives every gateway too large a share of each limit in an outage. So the size
//! grows at once, but shrinks gradually, except for gateways that left cleanly.

/// After this many successful heartbeats in a row, every running gateway has sent one too, so the
/// count replaces the configured size.
const HEARTBEATS_TO_SETTLE: u32 = 3;

/// After this many heartbeats in a row that count fewer gateways, the size drops by up to a tenth.
const HEARTBEATS_TO_SHRINK: u32 = 10;

/// What Redis answers to a heartbeat.
#[derive(Clone, Copy)]
pub struct HeartbeatReply {
    pub gateways: u32,
    /// A running total of gateways that left cleanly. Only its increase matters.
    pub departures: u64,
}

pub struct FleetSize {
    size: u32,
    settled: bool,
    departures: Option<u64>,
    /// The heartbeats in a row towards settling or shrinking, and the highest count among them.
    streak: (u32, u32),
}

impl FleetSize {
    pub fn assuming(size: u32) -> Self {
        Self { size, settled: false, departures: None, streak: (0, 0) }
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn is_settled(&self) -> bool {
        self.settled
    }

    pub fn record_failure(&mut self) {
        self.streak = (0, 0);
    }

    pub fn record_reply(&mut self, reply: HeartbeatReply) {
        let earlier = self.departures.replace(reply.departures).unwrap_or(reply.departures);
        let left = reply.departures.saturating_sub(earlier).try_into().unwrap_or(u32::MAX);
        self.size = self.size.saturating_sub(left).max(reply.gateways).max(1);

        let (heartbeats, most) = (self.streak.0 + 1, self.streak.1.max(reply.gateways));
        let most = most.clamp(1, self.size);
        self.streak = (0, 0);
        if !self.settled && heartbeats == HEARTBEATS_TO_SETTLE {
            (self.size, self.settled) = (most, true);
        } else if heartbeats == HEARTBEATS_TO_SHRINK {
            self.size = most.max(self.size - self.size.div_ceil(10));
        } else if !self.settled || reply.gateways < self.size {
            self.streak = (heartbeats, most);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(estimate: &mut FleetSize, heartbeats: u32, gateways: u32, departures: u64) -> u32 {
        (0..heartbeats)
            .for_each(|_| estimate.record_reply(HeartbeatReply { gateways, departures }));
        estimate.size()
    }

    fn settled_at(gateways: u32) -> FleetSize {
        let mut estimate = FleetSize::assuming(1);
        assert_eq!(after(&mut estimate, 3, gateways, 7), gateways);
        estimate
    }

    #[test]
    fn the_setting_holds_until_three_heartbeats_in_a_row() {
        let mut estimate = FleetSize::assuming(50);
        assert_eq!(after(&mut estimate, 2, 3, 0), 50);
        estimate.record_failure();
        assert_eq!(after(&mut estimate, 2, 3, 0), 50);
        assert_eq!(after(&mut estimate, 1, 3, 0), 3);
    }

    #[test]
    fn it_grows_at_once() {
        assert_eq!(after(&mut FleetSize::assuming(1), 1, 50, 0), 50);
        assert_eq!(after(&mut settled_at(3), 1, 50, 7), 50);
    }

    #[test]
    fn it_holds_through_an_outage_and_a_redis_that_comes_back_empty() {
        let mut estimate = settled_at(50);
        (0..3600).for_each(|_| estimate.record_failure());
        assert_eq!(after(&mut estimate, 9, 1, 0), 50);
        assert_eq!(after(&mut estimate, 100, 50, 0), 50);
    }

    #[test]
    fn silent_gateways_are_forgotten_a_tenth_at_a_time() {
        let mut estimate = settled_at(50);
        assert_eq!(
            [10, 10, 10].map(|heartbeats| after(&mut estimate, heartbeats, 40, 7)),
            [45, 40, 40]
        );
        assert_eq!(after(&mut estimate, 300, 1, 7), 1);
    }

    #[test]
    fn gateways_that_say_they_are_leaving_are_forgotten_at_once() {
        let mut estimate = settled_at(50);
        assert_eq!(after(&mut estimate, 1, 10, 27), 30);
        assert_eq!(after(&mut estimate, 1, 30, 32), 30, "five more were replaced");
    }
}
