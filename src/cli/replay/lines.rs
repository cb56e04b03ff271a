//! A log's lines, from a file or standard input, plain or gzip, in constant memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::config::decode_text;

const BUFFER: usize = 1 << 16;
/// In bytes. The rest of a longer line is skipped: the fields that a replay needs come first.
const MAX_LINE: u64 = 1 << 16;
const GZIP: [u8; 2] = [0x1f, 0x8b];

pub struct LogLines(BufReader<Box<dyn Read>>);

impl LogLines {
    /// Shows a progress bar while it is read, if standard error is a terminal.
    pub fn open(path: &Path) -> io::Result<Self> {
        let (input, length): (Box<dyn Read>, _) = if path == "-" {
            (Box::new(io::stdin()), None)
        } else {
            let file = File::open(path)?;
            let length = Some(file.metadata()?.len()).filter(|&length| length > 0);
            (Box::new(file), length)
        };
        let mut input = BufReader::with_capacity(BUFFER, progress(length).wrap_read(input));
        let input: Box<dyn Read> = match input.fill_buf()?.starts_with(&GZIP) {
            true => Box::new(decode_text(MultiGzDecoder::new(input))),
            false => Box::new(decode_text(input)),
        };
        Ok(Self(BufReader::with_capacity(BUFFER, input)))
    }

    /// Calls `visit` with each line's number and its trimmed text.
    pub fn each(mut self, mut visit: impl FnMut(u64, &[u8])) -> io::Result<()> {
        let mut straddling = Vec::new();
        for number in 1.. {
            let buffer = self.0.fill_buf()?;
            if let Some(end) = memchr::memchr(b'\n', buffer) {
                visit(number, buffer[..end].trim_ascii());
                self.0.consume(end + 1);
                continue;
            }
            straddling.clear();
            if (&mut self.0).take(MAX_LINE).read_until(b'\n', &mut straddling)? == 0 {
                break;
            }
            if !straddling.ends_with(b"\n") {
                self.0.skip_until(b'\n')?;
            }
            visit(number, straddling.trim_ascii());
        }
        Ok(())
    }
}

fn progress(length: Option<u64>) -> ProgressBar {
    let (bar, template) = match length {
        Some(length) => (ProgressBar::new(length), "{wide_bar} {bytes}/{total_bytes}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {bytes} read"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates above are valid");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
