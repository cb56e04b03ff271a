//! Files cut into pieces that are named by their content.
//!
//! No Redis command carries more than one piece, so a key file of a million rows never holds up a
//! shard. The cuts depend on the lines and not on their positions, so an edit changes only the
//! pieces that it touches: versions share the rest, and gateways fetch only what is new.

use std::collections::HashMap;

use bytes::Bytes;
use flate2::Crc;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const SMALLEST: usize = 64 << 10;
const LARGEST: usize = 192 << 10;
/// Past the smallest size, one line in this many ends a piece.
const LINES_PER_CUT: u32 = 512;

/// A digest, and a length in bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Piece(String, usize);

impl Piece {
    pub fn digest(&self) -> &str {
        &self.0
    }

    pub fn size(&self) -> usize {
        self.1.min(LARGEST)
    }
}

/// The content of some pieces.
#[derive(Clone, Default)]
pub struct Contents(HashMap<Piece, Bytes>);

impl Contents {
    /// Takes in a file, and lists its pieces.
    pub fn cut(&mut self, text: String) -> Vec<Piece> {
        let mut rest = Bytes::from(text);
        let mut pieces = Vec::new();
        while !rest.is_empty() {
            pieces.push(self.insert(rest.split_to(first_cut(&rest))));
        }
        pieces
    }

    /// Names `content` by its own digest, so that damaged content is never taken for a piece.
    pub fn insert(&mut self, content: Bytes) -> Piece {
        let piece = Piece(hex::encode(&Sha256::digest(&content)[..12]), content.len());
        self.0.insert(piece.clone(), content);
        piece
    }

    pub fn get(&self, piece: &Piece) -> Option<&[u8]> {
        self.0.get(piece).map(|content| &content[..])
    }

    pub fn only<'a>(mut self, pieces: impl Iterator<Item = &'a Piece>) -> Self {
        Self(pieces.filter_map(|piece| self.0.remove_entry(piece)).collect())
    }

    /// `None` if a piece is missing.
    pub fn join(&self, pieces: &[Piece]) -> Option<String> {
        let contents: Option<Vec<&[u8]>> = pieces.iter().map(|piece| self.get(piece)).collect();
        String::from_utf8(contents?.concat()).ok()
    }
}

fn first_cut(text: &[u8]) -> usize {
    let window = &text[..text.len().min(LARGEST)];
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', window).map(|newline| newline + 1) {
        if end >= SMALLEST && is_cut_after(&window[start..end]) {
            return end;
        }
        start = end;
    }
    window.len()
}

fn is_cut_after(line: &[u8]) -> bool {
    let mut crc = Crc::new();
    crc.update(line);
    crc.sum().is_multiple_of(LINES_PER_CUT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_comes_back_whole_from_small_pieces() {
        for text in [String::new(), "a".into(), "\n".repeat(300_000), "€".repeat(100_000)] {
            let mut contents = Contents::default();
            let pieces = contents.cut(text.clone());
            assert!(pieces.iter().all(|piece| piece.1 <= LARGEST));
            assert_eq!(contents.join(&pieces), Some(text));
        }
    }

    #[test]
    fn a_row_added_at_the_top_leaves_the_other_pieces_alone() {
        let rows: String = (0..100_000).map(|n| format!("key-{n},customer-{n},pro\n")).collect();
        let mut contents = Contents::default();
        let before = contents.cut(rows.clone());
        let after = contents.cut(format!("new-key,newcomer,free\n{rows}"));
        assert!(before.len() > 20);
        assert_eq!(after.iter().filter(|piece| !before.contains(piece)).count(), 1);
    }
}
