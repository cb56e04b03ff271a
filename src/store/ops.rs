//! The ops of one call, in a list that cannot grow past what the Lua script accepts.

use std::ops::{Deref, DerefMut};

use smallvec::{SmallVec, smallvec};

use super::Op;

/// From one op to [`Ops::MAX`].
#[derive(Clone, Debug)]
pub struct Ops(SmallVec<[Op; 2]>);

impl Ops {
    /// The script reads a call's length from one byte. Redis runs this many in about a millisecond.
    pub const MAX: usize = u8::MAX as usize;

    pub fn one(op: Op) -> Self {
        Self(smallvec![op])
    }

    /// Splits any number of ops into as few lists as will hold them, in order.
    pub fn chunks(ops: impl IntoIterator<Item = Op>) -> impl Iterator<Item = Self> {
        let mut ops = ops.into_iter();
        std::iter::from_fn(move || {
            let chunk: SmallVec<_> = ops.by_ref().take(Self::MAX).collect();
            (!chunk.is_empty()).then_some(Self(chunk))
        })
    }

    /// Adds `op`, unless the list is full. Returns whether it did.
    #[must_use]
    pub fn try_push(&mut self, op: Op) -> bool {
        let has_room = self.0.len() < Self::MAX;
        if has_room {
            self.0.push(op);
        }
        has_room
    }
}

impl Deref for Ops {
    type Target = [Op];

    fn deref(&self) -> &[Op] {
        &self.0
    }
}

impl DerefMut for Ops {
    fn deref_mut(&mut self) -> &mut [Op] {
        &mut self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::algorithm::{Algorithm, Period, Quota};
    use crate::rules::LimitId;
    use crate::store::{Action, Reach};

    #[test]
    fn no_list_is_empty_or_longer_than_the_most() {
        let quota = Quota::new(Algorithm::Gcra, 1, Period::SECOND, None).unwrap();
        let op =
            Op { limit: LimitId([0; 6]), quota, action: Action::Reset, reach: Reach::ThisRegion };
        let lengths = |count| Vec::from_iter(Ops::chunks(vec![op; count]).map(|ops| ops.len()));
        assert_eq!([0, 255, 256].map(lengths), [vec![], vec![255], vec![255, 1]]);

        let mut ops = Ops::one(op);
        assert_eq!((0..300).filter(|_| ops.try_push(op)).count(), 254);
    }
}
