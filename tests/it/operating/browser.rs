//! Headless Chromium, driven through its DevTools protocol.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use tungstenite::WebSocket;
use tungstenite::stream::MaybeTlsStream;

use crate::support::{Process, eventually, wait_for};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --no-proxy-server \
    --disable-background-networking --disable-component-update --disable-sync \
    --remote-debugging-port=0";

pub struct Browser {
    socket: WebSocket<MaybeTlsStream<TcpStream>>,
    session: Option<Value>,
    /// Exceptions, and what the browser itself logged, such as a blocked or failed request.
    pub errors: Vec<String>,
    _process: Process,
    _profile: TempDir,
}

impl Browser {
    /// Runs `chromium`, or the program in `CHROMIUM`.
    pub fn start() -> Self {
        let profile = TempDir::new().unwrap();
        let mut command = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
        command.args(FLAGS.split(' ')).arg(format!("--user-data-dir={}", profile.path().display()));
        // Chromium's sandbox does not start as root.
        command.args((profile.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
        let process = Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::null()));
        let url = wait_for("Chromium listens", || {
            let notice = fs::read_to_string(profile.path().join("DevToolsActivePort")).ok()?;
            notice.split_once('\n').map(|(port, path)| format!("ws://127.0.0.1:{port}{path}"))
        });
        let (socket, _) = tungstenite::connect(url).unwrap();
        let mut browser =
            Self { socket, session: None, errors: vec![], _process: process, _profile: profile };
        let tab = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attach = json!({ "targetId": tab["targetId"], "flatten": true });
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        browser.call("Runtime.enable", json!({}));
        browser.call("Log.enable", json!({}));
        browser
    }

    pub fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({ "url": url }));
        eventually("the page has loaded", || self.run("document.readyState") == "complete");
    }

    /// Evaluates JavaScript in the page, and waits for it if it is a promise.
    pub fn run(&mut self, script: &str) -> Value {
        let options = json!({ "expression": script, "awaitPromise": true, "returnByValue": true });
        self.call("Runtime.evaluate", options)["result"]["value"].take()
    }

    #[track_caller]
    pub fn wait_for_text(&mut self, id: &str, text: &str) {
        eventually(&format!("#{id} says {text:?}"), || {
            let shown = self.run(&format!("document.getElementById('{id}').innerText"));
            shown.as_str().is_some_and(|shown| shown.contains(text))
        });
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        let mut request = json!({ "id": 1, "method": method, "params": params });
        self.session.iter().for_each(|session| request["sessionId"] = session.clone());
        self.socket.send(request.to_string().into()).unwrap();
        loop {
            let mut message: Value =
                serde_json::from_slice(&self.socket.read().unwrap().into_data()).unwrap();
            match message["method"].as_str() {
                None => return message["result"].take(),
                Some("Runtime.exceptionThrown" | "Log.entryAdded") => {
                    self.errors.push(message["params"].to_string());
                }
                Some(_) => {}
            }
        }
    }
}
