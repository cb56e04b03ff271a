//! The file `counts`: every count once, and then each second's changes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;

use super::FORMAT;
use super::directory::{self, Directory};
use super::frame::{self, CLOCKS, COMPLETE, COUNTS, Frame};
use crate::clock::{self, Moment};
use crate::store::{Memory, Selection};

const NAME: &str = "counts";
/// The first line is this and the format's number.
const HEADER: &str = "weir counts ";
/// The file is written anew when the changes in it outgrow both this and the rest of it. So the
/// cost of saving stays in proportion to what changes.
const LEAST_CHANGES_BYTES: u64 = 1 << 20;

/// The file, open for more changes.
pub struct CountsFile {
    file: File,
    rewrite_at_bytes: u64,
    /// The last clocks written.
    clocks: Moment,
}

impl CountsFile {
    /// Writes the file anew. Returns it, and the number of counts in it.
    pub fn create(
        directory: &Directory,
        memory: &Memory,
        which: Selection,
    ) -> io::Result<(Self, usize)> {
        let (clocks, mut counts) = (Moment::now(), 0);
        let file = directory.replace(NAME, |file| {
            counts = write_whole(file, memory, which, clocks)?;
            Ok(())
        })?;
        let bytes = file.metadata()?.len();
        Ok((
            Self { file, rewrite_at_bytes: bytes + bytes.max(LEAST_CHANGES_BYTES), clocks },
            counts,
        ))
    }

    /// Whether it must be written anew: it has grown long, or someone has removed it.
    pub fn is_spent(&self) -> bool {
        !self.file.metadata().is_ok_and(|it| it.len() < self.rewrite_at_bytes && it.nlink() > 0)
    }

    /// Adds what has changed. After an error the file must be written anew.
    pub fn append(&mut self, memory: &Memory) -> io::Result<()> {
        let now = Moment::now();
        let has_stepped = now.correction() != self.clocks.correction();
        if write_counts(&mut self.file, memory, Selection::Changed, now)? > 0 || has_stepped {
            let mut clocks = Vec::new();
            frame::put_clocks(&mut clocks, now);
            self.file.write_all(&clocks)?;
            self.file.sync_data()?;
            self.clocks = now;
        }
        Ok(())
    }
}

pub(super) fn write_whole(
    out: &mut impl Write,
    memory: &Memory,
    which: Selection,
    now: Moment,
) -> io::Result<usize> {
    let (mut start, mut end) = (format!("{HEADER}{FORMAT}\n").into_bytes(), Vec::new());
    frame::put_clocks(&mut start, now);
    frame::put(&mut end, COMPLETE, |_| ());
    out.write_all(&start)?;
    let counts = write_counts(out, memory, which, now)?;
    out.write_all(&end)?;
    Ok(counts)
}

/// One frame for each partition that has something to save.
pub(super) fn write_counts(
    out: &mut impl Write,
    memory: &Memory,
    which: Selection,
    now: Moment,
) -> io::Result<usize> {
    let (mut bytes, mut total) = (Vec::new(), 0);
    for partition in 0..Memory::PARTITIONS {
        let before = total;
        bytes.clear();
        frame::put(&mut bytes, COUNTS, |out| total += memory.save(partition, which, now, out));
        if total > before {
            out.write_all(&bytes)?;
        }
    }
    Ok(total)
}

/// Reads the file, if there is one. One with a fault is read up to it, and set aside. Fails only if
/// that cannot be done, since the file would then be written over.
pub fn load(directory: &Directory, memory: &Memory) -> io::Result<()> {
    let (path, began) = (directory.path().join(NAME), clock::now());
    let read = File::open(&path).and_then(|file| read(BufReader::new(file), memory, Moment::now()));
    let (counts, ms) = (memory.counters(), clock::millis_up(clock::now().since(began)));
    match read {
        Ok(()) => tracing::info!(counts, ms, "read the counts in {}", path.display()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => {
            let is_short = error.kind() == io::ErrorKind::UnexpectedEof;
            let fault = if is_short { "it is cut short".into() } else { error.to_string() };
            tracing::warn!(
                "cannot read all of {}: {fault}. It is set aside as {}, and the gateway goes on \
                 with the {counts} counts that could be read",
                path.display(),
                directory::set_aside(&path)?.display()
            );
        }
    }
    Ok(())
}

pub(super) fn read(mut input: impl BufRead + Seek, memory: &Memory, now: Moment) -> io::Result<()> {
    check_header(&mut input)?;
    let start = input.stream_position()?;
    // The last clocks date every count, since the wall clock may have been put right since the first.
    let mut clocks = now;
    while let Ok(Some(frame)) = Frame::read(&mut input) {
        if frame.kind == CLOCKS {
            clocks = frame.clocks()?;
        }
    }
    input.seek(io::SeekFrom::Start(start))?;
    let (shift, mut is_complete) = (now.shift_from(clocks), false);
    while let Some(frame) = Frame::read(&mut input)? {
        match frame.kind {
            COUNTS => memory.restore(&frame.payload, shift, now).ok_or_else(frame::malformed)?,
            COMPLETE => is_complete = true,
            CLOCKS => {}
            _ => return Err(frame::malformed()),
        }
    }
    if is_complete { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

fn check_header(input: &mut impl BufRead) -> io::Result<()> {
    let mut line = Vec::new();
    input.take(32).read_until(b'\n', &mut line)?;
    let format = |line: &[u8]| {
        str::from_utf8(line).ok()?.strip_prefix(HEADER)?.strip_suffix('\n')?.parse().ok()
    };
    super::check_format(format(&line).ok_or_else(frame::malformed)?)
}
