//! Splits an input as a network might.

/// The input's first three bytes give the sizes of the segments, in turn, from 1 to 64. Returns the
/// bytes after those three, whole and in segments.
pub fn split(input: &[u8]) -> Option<(&[u8], Vec<&[u8]>)> {
    let (sizes, whole) = input.split_first_chunk::<3>()?;
    let mut rest = whole;
    let segments = sizes.iter().cycle().map_while(|size| {
        let size = usize::from(size % 64 + 1).min(rest.len());
        rest.split_off(..size).filter(|segment| !segment.is_empty())
    });
    Some((whole, segments.collect()))
}
