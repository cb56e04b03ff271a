use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::{Diagnostic, Document, Snapshot, Watcher, watch_since};

/// Sends the file's text at each callback.
fn follow(since: Snapshot) -> (Watcher, Receiver<String>) {
    let (sender, texts) = mpsc::channel();
    let send = move |files: &mut Vec<_>| {
        drop(sender.send(fs::read_to_string(&files[0]).unwrap_or_default()))
    };
    (watch_since(since, send).unwrap(), texts)
}

fn written(path: &Path, text: &str) -> Snapshot {
    fs::write(path, text).unwrap();
    Snapshot::of(vec![path.into()])
}

fn next(texts: &Receiver<String>) -> String {
    texts.recv_timeout(Duration::from_secs(20)).unwrap()
}

#[test]
fn saves_by_rename_are_seen_again_and_again() {
    let folder = TempDir::new().unwrap();
    let (path, draft) = (folder.path().join("rules"), folder.path().join("draft"));
    let (_watcher, texts) = follow(written(&path, "0"));
    for text in ["1", "2"] {
        fs::write(&draft, text).unwrap();
        fs::rename(&draft, &path).unwrap();
        assert_eq!(next(&texts), text);
    }
}

#[test]
fn a_config_map_swap_is_seen() {
    let folder = TempDir::new().unwrap();
    let at = |name: &str| folder.path().join(name);
    let publish = |version: &str| {
        fs::create_dir(at(version)).unwrap();
        fs::write(at(version).join("rules"), version).unwrap();
        symlink(version, at("..data_tmp")).unwrap();
        fs::rename(at("..data_tmp"), at("..data")).unwrap();
    };
    publish("..1");
    symlink("..data/rules", at("rules")).unwrap();
    let (_watcher, texts) = follow(Snapshot::of(vec![at("rules")]));
    for (old, new) in [("..1", "..2"), ("..2", "..3")] {
        publish(new);
        fs::remove_dir_all(at(old)).unwrap();
        assert_eq!(next(&texts), new);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_writer_that_pauses_is_waited_for() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("rules");
    let (_watcher, texts) = follow(written(&path, "old"));
    let mut file = File::create(&path).unwrap();
    file.write_all(b"first half, ").unwrap();
    assert!(texts.recv_timeout(Duration::from_millis(700)).is_err());
    file.write_all(b"second half").unwrap();
    drop(file);
    assert_eq!(next(&texts), "first half, second half");
}

#[test]
fn an_edit_before_the_watch_starts_is_seen_and_a_reread_needs_none() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("rules");
    let since = written(&path, "old");
    fs::write(&path, "newer").unwrap();
    let (watcher, texts) = follow(since);
    assert_eq!(next(&texts), "newer");
    watcher.reread();
    assert_eq!(next(&texts), "newer");
}

#[test]
fn a_line_that_only_looks_right_is_explained() {
    for (text, expected) in [
        ("a = 1\rb = 2\r", "LF or CRLF"),
        ("```toml\na = 1\n```", "Markdown fence"),
        ("a = 1\nb = “x”", "curly quotes"),
        ("a\u{a0}= 1", "no-break"),
        (r#"file = "C:\data""#, "single quotes"),
    ] {
        let document = Document { name: "file".into(), text: text.into() };
        let fault = document.parse::<toml::Table>().unwrap_err().to_string();
        assert!(fault.contains(expected), "{text}: {fault}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_fault_shows_a_value(
        before in r#"[a-cé =\[\]{},.\n\r\t#]{0,12}"#,
        after in r#"[a-cé =\[\]{},."'\\\n\r#]{0,12}"#,
    ) {
        let text = format!("{before}\nkeys = [\"s3cret\", 's3cret'] {after}");
        let document = Document { name: "file".into(), text };
        let fault = document.parse::<std::collections::BTreeMap<String, Vec<u8>>>().unwrap_err();
        for fault in [fault, document.locate(&["keys", "1"], Diagnostic::new("wrong"))] {
            prop_assert!(!fault.render(false).contains("s3cret"), "{}", fault.render(false));
            prop_assert!(!fault.to_string().contains("s3cret"));
        }
    }
}
