//! The last good version on a gateway's disk: a line of JSON, and then its chunks in order.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::Version;
use super::chunks::ChunkStore;

/// `None` if nothing has been saved.
pub fn load(path: &Path) -> io::Result<Option<(Version, ChunkStore)>> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => BufReader::new(file?),
    };
    let mut header = Vec::new();
    file.read_until(b'\n', &mut header)?;
    let version = Version::parse(&header).map_err(io::Error::other)?;
    let mut chunk_store = ChunkStore::default();
    for chunk in version.chunks() {
        let mut content = vec![0; chunk.size()];
        file.read_exact(&mut content)?;
        if chunk_store.insert(content.into()) != *chunk {
            return Err(io::Error::other("its text does not match its digest"));
        }
    }
    Ok(Some((version, chunk_store)))
}

/// Replaces the file atomically.
pub fn save(path: &Path, version: &Version, chunk_store: &ChunkStore) -> io::Result<()> {
    let draft = path.with_added_extension(format!("{:08x}", fastrand::u32(..)));
    let saved = write(&draft, version, chunk_store).and_then(|()| fs::rename(&draft, path));
    saved.inspect_err(|_| drop(fs::remove_file(&draft)))
}

fn write(path: &Path, version: &Version, chunk_store: &ChunkStore) -> io::Result<()> {
    if let Some(directory) = path.parent() {
        fs::create_dir_all(directory)?;
    }
    let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    let mut file = BufWriter::new(file);
    writeln!(file, "{}", version.to_json())?;
    for chunk in version.chunks() {
        file.write_all(chunk_store.get(chunk).ok_or(io::ErrorKind::InvalidInput)?)?;
    }
    file.into_inner()?.sync_all()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;
    use crate::clock::Time;
    use crate::fleet::rules::Note;
    use crate::fleet::rules::version::Files;
    use crate::rules::Sources;

    const RULES: &str = "plans.default.limits.minute = '5/minute'";
    /// The first format, which every later Weir must read or refuse, and never misread.
    const FORMAT_1: &str = r#"{"format":1,"lineage":7,"number":3,"published":"2027-01-15T08:00:00Z","note":{"author":"a","message":"m"},"digest":"d","files":{"rules":[["ba7816bf8f01cfea414140de",3]],"keys":null,"jwks":null}}
abc"#;

    fn rules_in(bytes: &[u8]) -> Option<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, bytes).unwrap();
        let (version, chunk_store) = load(file.path()).ok()??;
        Some(version.sources(&chunk_store).ok()?.rules)
    }

    #[test]
    fn the_first_format_is_read_and_a_later_one_is_refused() {
        assert_eq!(rules_in(FORMAT_1.as_bytes()).as_deref(), Some("abc"));
        assert_eq!(rules_in(FORMAT_1.replace("format\":1", "format\":2").as_bytes()), None);
    }

    #[test]
    fn a_saved_version_comes_back_and_is_private() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("state/rules.saved");
        let mut chunk_store = ChunkStore::default();
        let files = Files::cut(Sources::from_text(RULES), &mut chunk_store);
        let version = Version::after(None, Time::EPOCH, Note::new("a", "b\nc"), "d", files);
        save(&path, &version, &chunk_store).unwrap();
        assert_eq!(rules_in(&fs::read(&path).unwrap()).as_deref(), Some(RULES));
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_damaged_file_never_yields_other_rules(place: Index, byte: u8, is_cut: bool) {
            let mut bytes = FORMAT_1.as_bytes().to_vec();
            let place = place.index(bytes.len());
            if is_cut { bytes.truncate(place) } else { bytes[place] = byte }
            prop_assert!(rules_in(&bytes).is_none_or(|rules| rules == "abc"));
        }
    }
}
