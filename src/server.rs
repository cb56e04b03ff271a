//! Builds the parts of a gateway and runs their life cycle.
