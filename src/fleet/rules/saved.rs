//! The last good version on a gateway's disk: a line of JSON, and then its pieces in order.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::Version;
use super::pieces::Contents;

/// `None` if nothing has been saved.
pub fn load(path: &Path) -> io::Result<Option<(Version, Contents)>> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => BufReader::new(file?),
    };
    let mut header = Vec::new();
    file.read_until(b'\n', &mut header)?;
    let version = Version::parse(&header).map_err(io::Error::other)?;
    let mut contents = Contents::default();
    for piece in version.pieces() {
        let mut content = vec![0; piece.size()];
        file.read_exact(&mut content)?;
        if contents.insert(content.into()) != *piece {
            return Err(io::Error::other("its text does not match its digest"));
        }
    }
    Ok(Some((version, contents)))
}

/// Replaces the file whole or not at all.
pub fn save(path: &Path, version: &Version, contents: &Contents) -> io::Result<()> {
    let draft = path.with_added_extension(format!("{:08x}", fastrand::u32(..)));
    let saved = write(&draft, version, contents).and_then(|()| fs::rename(&draft, path));
    saved.inspect_err(|_| drop(fs::remove_file(&draft)))
}

fn write(path: &Path, version: &Version, contents: &Contents) -> io::Result<()> {
    if let Some(directory) = path.parent() {
        fs::create_dir_all(directory)?;
    }
    let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    let mut file = BufWriter::new(file);
    writeln!(file, "{}", version.to_json())?;
    for piece in version.pieces() {
        file.write_all(contents.get(piece).ok_or(io::ErrorKind::InvalidInput)?)?;
    }
    file.into_inner()?.sync_all()
}
