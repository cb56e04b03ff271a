//! Redis behind a proxy such as twemproxy, which passes on only some commands and picks a server
//! by each command's first key.

use redis::{Arg, Cmd, Value, cmd};

use super::RedisError;
use super::connection::RedisConnection;

/// The server is the one that holds `KEYS[1]`.
const RUN_COMMAND: &str = "return redis.pcall(unpack(ARGV))";

/// With two servers, a proxy that ignores hash tags passes the check once in 65,536 times.
const HASH_TAG_TRIALS: usize = 16;

/// `command` as a script, which a proxy passes on whatever it does, to the server that holds `key`.
pub fn as_script(key: &str, command: &Cmd) -> Cmd {
    let mut words = command.args_iter().filter_map(|word| match word {
        Arg::Simple(word) => Some(word),
        _ => None,
    });
    match words.next() {
        Some(b"EVAL") | None => command.clone(),
        Some(name) => {
            let mut script = cmd("EVAL");
            script.arg(RUN_COMMAND).arg(1).arg(key).arg(name).arg(words.collect::<Vec<_>>());
            script
        }
    }
}

/// Whether keys with one hash tag lead to one server. If they do not, a client's count is split
/// between servers, with no error to show it.
pub async fn honours_hash_tags(proxy: &mut RedisConnection) -> Result<bool, RedisError> {
    // The random part comes first, since some hash functions mix a key's last bytes poorly.
    let key = || format!("weir:1:{:016x}:{{proxy}}", fastrand::u64(..));
    let mark = key();
    proxy.call::<()>(&as_script(&mark, cmd("SET").arg(&mark).arg(1).arg("PX").arg(10_000))).await?;
    for _ in 0..HASH_TAG_TRIALS {
        proxy.queue(&as_script(&key(), cmd("GET").arg(&mark)));
    }
    let mut is_always_found = true;
    for _ in 0..HASH_TAG_TRIALS {
        is_always_found &= proxy.reply::<Value>().await? != Value::Nil;
    }
    Ok(is_always_found)
}
