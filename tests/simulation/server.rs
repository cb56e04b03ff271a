//! A real Redis that runs the real script on the simulation's clock. What regions keep and tell
//! each other is written in Lua alone.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;
use weir::clock::Time;
use weir::store::redis::script::{self, Load};
use weir::store::{Call, Reply};

pub struct Server {
    process: Child,
    connection: redis::Connection,
    load: Load,
    _directory: TempDir,
}

impl Server {
    pub fn start() -> Self {
        let directory = TempDir::new().expect("a temporary directory");
        let socket = directory.path().join("socket");
        let mut process =
            Command::new(std::env::var_os("REDIS_SERVER").unwrap_or("redis-server".into()))
                .args(["--port", "0", "--save", "", "--unixsocket"])
                .arg(&socket)
                .stdout(Stdio::null())
                .spawn()
                .expect("redis-server is installed");
        let client =
            redis::Client::open(format!("unix://{}", socket.display())).expect("a valid URL");
        let connect = |_| {
            client
                .get_connection()
                .inspect_err(|_| std::thread::sleep(Duration::from_millis(10)))
                .ok()
        };
        let Some(connection) = (0..3000).find_map(connect) else {
            panic!(
                "redis-server did not start: {:?}",
                process.kill().and_then(|()| process.wait())
            );
        };
        Self { process, connection, load: Load::WithSource, _directory: directory }
    }

    pub fn run(&mut self, call: &Call, now: Time) -> Reply {
        let (calls, load) =
            (std::slice::from_ref(call), std::mem::replace(&mut self.load, Load::ByDigest));
        let value = script::command_at(calls, load, now)
            .query(&mut self.connection)
            .expect("the script runs");
        script::replies(calls, value).and_then(|mut replies| replies.pop()).expect("a reply")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).expect("redis-server stops");
    }
}
