//! Goes on reading a connection that was replaced for being silent.
//!
//! A frozen Redis runs what it was sent once it thaws, even if the connection has been closed. Only
//! the replies say what it counted, so that the limiter can correct it.

use std::collections::VecDeque;
use std::time::Duration;

use redis::Value;

use crate::clock;
use crate::store::redis::RedisError;
use crate::store::redis::connection::RedisConnection;
use crate::store::redis::error::ErrorReply;
use crate::store::redis::pipeline::SentCommand;
use crate::store::redis::script;

/// Well past the time in which a cluster or Sentinel replaces a frozen primary.
const LONGEST: Duration = Duration::from_secs(60);

pub async fn read(mut connection: RedisConnection, unanswered: VecDeque<SentCommand>) {
    let read_all = async {
        for mut sent in unanswered {
            match connection.reply::<Value>().await {
                Ok(reply) => {
                    script::replies(&sent.calls, reply).inspect(|it| sent.send_late_replies(it));
                }
                Err(RedisError::Refused { address, error }) => {
                    if ErrorReply::of(&error, &address) != ErrorReply::ScriptFailed {
                        sent.report_not_run(clock::now());
                    }
                }
                Err(_) => return,
            }
        }
    };
    // Whatever is still unanswered then is dropped, which tells its caller that it may have run.
    let _ = tokio::time::timeout(LONGEST, read_all).await;
}
