//! What gateways do together: membership, rules distribution and regions.
