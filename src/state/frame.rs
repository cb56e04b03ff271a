//! The checksummed frames that make up the counts file and the handover.

use std::io::{self, Read};

use bytes::{Buf, BufMut};

use crate::clock::{Moment, Time};

/// The writer's clocks.
pub const CLOCKS: u8 = b'T';
/// Records of counts.
pub const COUNTS: u8 = b'C';
/// Every count has been written once.
pub const COMPLETE: u8 = b'E';

/// The kind, and the payload's length.
const HEAD_BYTES: usize = 5;
const CHECKSUM_BYTES: usize = 4;

pub struct Frame {
    pub kind: u8,
    pub payload: Vec<u8>,
}

/// Appends a frame to `out`, with the payload that `fill` appends.
pub fn put(out: &mut Vec<u8>, kind: u8, fill: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.put_u8(kind);
    out.put_u32_le(0);
    fill(out);
    let length = (out.len() - start - HEAD_BYTES) as u32;
    out[start + 1..start + HEAD_BYTES].copy_from_slice(&length.to_le_bytes());
    out.put_u32_le(crc32fast::hash(&out[start..]));
}

pub fn put_clocks(out: &mut Vec<u8>, now: Moment) {
    put(out, CLOCKS, |out| {
        out.put_i64_le(now.steady.micros());
        out.put_i64_le(now.wall.micros());
    });
}

impl Frame {
    /// `None` at the end of the input.
    pub fn read(input: &mut impl Read) -> io::Result<Option<Self>> {
        let mut head = [0; HEAD_BYTES];
        match input.read_exact(&mut head[..1]) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
            read => read?,
        }
        input.read_exact(&mut head[1..])?;
        let length = (&head[1..]).get_u32_le();
        // The buffer grows with what is really there, since the length may be damaged.
        let (mut payload, mut checksum) = (Vec::new(), [0; CHECKSUM_BYTES]);
        input.take(length.into()).read_to_end(&mut payload)?;
        input.read_exact(&mut checksum)?;
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&head);
        hasher.update(&payload);
        if hasher.finalize().to_le_bytes() != checksum {
            return Err(malformed());
        }
        Ok(Some(Self { kind: head[0], payload }))
    }

    /// The next frame, where there must be one.
    pub fn require(input: &mut impl Read) -> io::Result<Self> {
        Self::read(input)?.ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    pub fn clocks(&self) -> io::Result<Moment> {
        let mut payload = &self.payload[..];
        let mut time = || payload.try_get_i64_le().map(Time::from_micros).map_err(|_| malformed());
        Ok(Moment { steady: time()?, wall: time()? })
    }
}

pub fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it is damaged")
}
