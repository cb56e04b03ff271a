//! Real clients: curl, a WebSocket library and gRPC's reference implementation.

use std::fs::{self, File};
use std::io::{BufRead, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

use parking_lot::Mutex;
use tungstenite::Message;

use super::{GENEROUS_RULES, curl, gateway_for, under_load};
use crate::support::{Authority, Gateway, Process, Reply, Upstream, wait_for};

#[test]
fn curl_speaks_every_version_with_and_without_tls() {
    let upstream = Upstream::answering(|asked| Reply::ok().body(asked.body.clone()));
    let setup = Gateway::with_rules("plans.default.limits.hourly = '4/hour'").upstream(&upstream);
    let setup = setup
        .tls(&Authority::new(), &["127.0.0.1"])
        .settings("listeners = [{}, { address = '127.0.0.1:0' }]");
    let body: String = (0..400_000).map(|number| format!("{number} ")).collect();
    let gateway = setup.file("body", &body).start();
    let (secure, plain) =
        (format!("https://{}/", gateway.address), format!("http://{}/", gateway.listeners[1]));
    let ways = [
        ("--http1.1", &plain, "1.1"),
        ("--http2-prior-knowledge", &plain, "2"),
        ("--http1.1", &secure, "1.1"),
        ("--http2", &secure, "2"),
    ];
    let post = |version, url: &str, body| {
        let report = [
            "-o",
            "echo",
            "-w",
            "%{http_version} %{http_code}",
            "-H",
            "Cookie: a=1",
            "-H",
            "Cookie: b=2",
        ];
        curl(
            &gateway,
            &[&[version, url, "--cacert", "ca.pem", "--data-binary", body][..], &report].concat(),
        )
    };
    for (option, url, version) in ways {
        assert_eq!(post(option, url, "@body"), Ok(format!("{version} 200")));
        assert!(gateway.read("echo") == body);
        assert_eq!(upstream.last().headers.get("X-Forwarded-Proto"), url.split(':').next());
    }
    assert_eq!(upstream.last().headers.all("Cookie"), ["a=1; b=2"]);
    for (option, url, version) in ways {
        assert_eq!(post(option, url, "small"), Ok(format!("{version} 429")));
        assert!(gateway.read("echo").contains("rate_limited"));
    }
}

fn get_as(gateway: &Gateway, name: &str, authorities: &str) -> Result<String, String> {
    let route = format!("::{}", gateway.address);
    curl(
        gateway,
        &["--fail", "--cacert", authorities, "--connect-to", &route, &format!("https://{name}/")],
    )
}

#[test]
fn the_certificate_is_chosen_by_sni() {
    let (upstream, authority) = (Upstream::start(), Authority::new());
    let wild = authority.issue(&["*.b.test"]);
    // As an editor on Windows would save it.
    let both = format!("\u{feff}{}{}", wild.cert, wild.key).replace('\n', "\r\n");
    let list = "[[listeners]]
                tls = [{ cert = 'cert.pem', key = 'key.pem' }, { cert = 'b.pem', key = 'b.pem' }]";
    let gateway = gateway_for(&upstream)
        .tls(&authority, &["a.test", "127.0.0.1"])
        .file("b.pem", both)
        .settings(list)
        .start();
    for name in ["a.test", "www.b.test", "127.0.0.1"] {
        assert_eq!(get_as(&gateway, name, "ca.pem").as_deref(), Ok("ok"));
    }
    assert!(get_as(&gateway, "c.test", "ca.pem").unwrap_err().contains("subject name"));
}

#[test]
fn a_certificate_is_swapped_under_load_and_a_half_swapped_pair_is_not_used() {
    let (upstream, old, new) = (Upstream::start(), Authority::new(), Authority::new());
    let setup = gateway_for(&upstream).tls(&old, &["a.test"]).file("new.pem", new.pem());
    let gateway = setup.file("either.pem", old.pem() + &new.pem()).start();
    let issued = new.issue(&["a.test"]);
    under_load(
        || || assert_eq!(get_as(&gateway, "a.test", "either.pem").as_deref(), Ok("ok")),
        || {
            gateway.write("cert.pem", &issued.cert);
            gateway.wait_for_log("keeping the last good certificates");
            assert!(get_as(&gateway, "a.test", "ca.pem").is_ok());
            gateway.write("key.pem", &issued.key);
            gateway.wait_for_log("the certificates are reloaded");
        },
    );
    assert!(get_as(&gateway, "a.test", "new.pem").is_ok());
}

#[test]
fn a_websocket_carries_messages_both_ways_and_its_handshake_is_limited() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let settings = format!(
        "upstreams.api = {{ servers = ['{}'], max_in_flight = 1 }}\nhttp.max_body_size = 10",
        server.local_addr().unwrap()
    );
    let gateway =
        Gateway::with_rules("plans.default.limits.hourly = '1/hour'").settings(&settings).start();
    let server = std::thread::spawn(move || {
        let mut socket = tungstenite::accept(server.accept().unwrap().0).unwrap();
        socket.send(Message::text("welcome")).unwrap();
        while let Ok(message @ Message::Binary(_)) = socket.read() {
            socket.send(message).unwrap();
        }
    });
    let open = || {
        let stream: TcpStream = gateway.client().stream.into_inner();
        tungstenite::client(format!("ws://{}/chat", gateway.address), stream)
            .map_err(|e| e.to_string())
    };
    let (mut socket, response) = open().unwrap();
    assert_eq!(response.headers()["RateLimit-Remaining"], "0");
    assert_eq!(socket.read().unwrap(), Message::text("welcome"));
    for size in [1, 1_000_000] {
        socket.send(Message::binary(vec![7; size])).unwrap();
        assert!(socket.read().unwrap() == Message::binary(vec![7; size]));
    }
    assert!(open().unwrap_err().contains("429"));
    drop(socket);
    server.join().unwrap();
}

#[test]
fn each_server_sent_event_arrives_before_the_next_is_written() {
    let (send_next, next) = mpsc::channel::<u8>();
    let next = Mutex::new(Some(next));
    let upstream = Upstream::answering(move |_| {
        let next = next.lock().take().unwrap();
        Reply::raw(move |socket| {
            socket.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")?;
            next.iter()
                .try_for_each(|number| socket.write_all(format!("data: {number}\n\n").as_bytes()))
        })
    });
    let gateway = Gateway::start(GENEROUS_RULES, &upstream);
    let mut client = gateway.client();
    client.send("GET", "/", b"").unwrap();
    assert_eq!(client.receive_head().unwrap().status, 200);
    let mut events =
        client.stream.lines().map(Result::unwrap).filter(|line| line.starts_with("data"));
    for number in 0..3 {
        send_next.send(number).unwrap();
        assert_eq!(events.next(), Some(format!("data: {number}")));
    }
}

#[test]
fn grpc_streams_keeps_its_trailers_and_is_refused_with_pushback() {
    let root = env!("CARGO_MANIFEST_DIR");
    let found = Command::new(format!("{root}/scripts/tool")).arg("grpcio").output().unwrap();
    assert!(found.status.success(), "{found:?}");
    let peer = || {
        let mut python = Command::new(str::from_utf8(&found.stdout).unwrap().trim());
        python.arg(format!("{root}/tests/it/proxy/grpc_peer.py"));
        python
    };
    let port_file = tempfile::NamedTempFile::new().unwrap();
    let _server = Process::spawn(peer().arg("serve").stdout(File::create(&port_file).unwrap()));
    let port: u16 = wait_for("it serves", || {
        fs::read_to_string(&port_file).ok()?.strip_suffix('\n')?.parse().ok()
    });
    let settings = format!("upstreams.api.servers = ['127.0.0.1:{port}']");
    let mut gateway =
        Gateway::with_rules("plans.default.limits.hourly = '2/hour'").settings(&settings).start();

    let output = peer().args(["call", &gateway.address.to_string()]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let [stream, failure, refusal]: [serde_json::Value; 3] =
        serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(stream["echoed"], serde_json::json!([true, true, true]));
    assert_eq!([&stream["code"], &stream["trailers"]["x-farewell"]], ["OK", "bye"]);
    assert_eq!(stream["headers"]["ratelimit-remaining"], "1");
    assert_eq!([&failure["code"], &failure["details"]], ["NOT_FOUND", "no such order"]);
    assert_eq!(refusal["code"], "RESOURCE_EXHAUSTED");
    let pushback: u64 =
        refusal["trailers"]["grpc-retry-pushback-ms"].as_str().unwrap().parse().unwrap();
    assert!((3_000_000..=3_600_000).contains(&pushback), "{refusal}");
    assert!(gateway.stop().success());
}

#[test]
fn a_response_that_is_cut_short_does_not_look_whole_over_http_1_0() {
    let cut = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n";
    let upstream = Upstream::answering(|_| Reply::raw(|stream| stream.write_all(cut)));
    let gateway = gateway_for(&upstream).start();
    let mut stream = TcpStream::connect(gateway.address).unwrap();
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    assert_eq!(stream.read_to_end(&mut Vec::new()).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
fn a_line_break_after_a_body_starts_no_request() {
    let upstream = Upstream::start();
    let gateway = gateway_for(&upstream).settings("http.header_timeout = '300ms'").start();
    let mut client = gateway.client();
    let post = "POST / HTTP/1.1\r\nHost: [::1]:80\r\nContent-Length: 3\r\n\r\nabc\r\n";
    assert_eq!(client.raw(post).status, 200);
    std::thread::sleep(Duration::from_millis(600));
    assert_eq!(client.get("/").status, 200);
}

#[test]
fn a_server_that_cancels_requests_is_not_ejected() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let socket = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let settings = format!(
        "upstreams.api = {{ servers = ['{}'], http2 = true }}",
        socket.local_addr().unwrap()
    );
    runtime.spawn(async move {
        let mut h2 = h2::server::handshake(socket.accept().await.unwrap().0).await.unwrap();
        while let Some(Ok((_, mut respond))) = h2.accept().await {
            respond.send_reset(h2::Reason::CANCEL);
        }
    });
    let gateway = Gateway::with_rules(GENEROUS_RULES).settings(&settings).start();
    for _ in 0..10 {
        assert_eq!(gateway.get("/").json()["code"], "upstream_cancelled");
    }
    assert!(!gateway.log().contains("ejected"));
}

#[test]
fn a_slow_http2_download_ends_whole_through_a_drain() {
    const SIZE: usize = 12 << 20;
    let upstream = Upstream::answering(|_| Reply::ok().body(vec![b'x'; SIZE]));
    let gateway = gateway_for(&upstream).settings("shutdown.delay = '0s'").start();
    let download = async {
        let stream = tokio::net::TcpStream::connect(gateway.address).await?;
        let mut options = h2::client::Builder::new();
        options.initial_window_size(1 << 20).initial_connection_window_size(1 << 20);
        let (mut sender, connection) = options.handshake::<_, bytes::Bytes>(stream).await?;
        tokio::spawn(connection);
        let request = http::Request::get(gateway.url("/")).body(())?;
        let mut body = sender.send_request(request, true)?.0.await?.into_body();
        gateway.signal(nix::sys::signal::Signal::SIGTERM);
        let mut received = 0;
        while let Some(data) = body.data().await.transpose()? {
            received += data.len();
            body.flow_control().release_capacity(data.len())?;
            // Blocks the whole thread, so that the unread bytes stay in the kernel's buffer.
            std::thread::sleep(Duration::from_millis(1));
        }
        anyhow::Ok(received)
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    assert_eq!(runtime.block_on(download).unwrap(), SIZE);
}
