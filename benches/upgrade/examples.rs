//! The release's example files, which users have copied, under the current `weir check`.

use std::fs;
use std::path::{Path, PathBuf};

use rig::promises::Row;

use crate::version::RELEASE;

pub fn run() -> Vec<Row> {
    // The systemd unit is installed with the rules beside its settings.
    let deploy = RELEASE.join("deploy");
    fs::copy(deploy.join("rules/rules.toml"), deploy.join("systemd/rules.toml")).unwrap();
    let row = |folder| {
        let files = toml_files(&RELEASE.join(folder));
        let loaded = files.iter().filter(|file| loads(file)).count();
        Row {
            case: format!("The release's settings and rules in `{folder}/`"),
            promise: "all load",
            measured: format!("{loaded} of {}", files.len()),
            holds: loaded == files.len() && loaded > 0,
        }
    };
    ["config", "deploy"].map(row).into()
}

fn toml_files(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        path.read_dir().unwrap().flat_map(|entry| toml_files(&entry.unwrap().path())).collect()
    } else {
        Vec::from_iter((path.extension() == Some("toml".as_ref())).then(|| path.into()))
    }
}

fn loads(file: &Path) -> bool {
    let option = if file.ends_with("weir.toml") { "--config" } else { "--rules" };
    let mut check = rig::weir();
    check.args(["check", option]).arg(file).env("REDIS_PASSWORD", "a").env("WEIR_ADMIN_TOKEN", "b");
    let output = check.output().unwrap();
    if !output.status.success() {
        eprintln!("{}: {}", file.display(), String::from_utf8_lossy(&output.stderr));
    }
    output.status.success()
}
