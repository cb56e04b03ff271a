//! What the upstream is sent, and what comes back.

use std::io::{Read, Write};

use super::gateway_for;
use crate::support::{Client, Gateway, Reply, Upstream, wait_for};

const ACME: &str =
    "plans.default.limits.hourly = '3/hour'\ncustomers.acme.keys = ['ak_secret_acme']";

#[test]
fn a_client_cannot_forge_who_or_where_it_is() {
    let upstream = Upstream::start();
    let gateway = Gateway::start(ACME, &upstream);
    let forger = |forged: &str| {
        let names = [
            "X-Weir-Customer",
            "x_weir_customer",
            "X-Forwarded-For",
            "X_Forwarded_For",
            "X-Real-IP",
        ];
        let names = names.iter().chain(&[
            "X-Forwarded-Proto",
            "X-Forwarded-Host",
            "X-Forwarded-Port",
            "Forwarded",
        ]);
        names.fold(gateway.client(), |client, name| client.header(name, forged))
    };
    let statuses = [1, 2, 3, 4].map(|host| forger(&format!("203.0.113.{host}")).get("/").status);
    assert_eq!(statuses, [200, 200, 200, 429]);
    let headers = upstream.last().headers;
    assert!(!format!("{headers:?}").contains("203.0.113"), "{headers:?}");
    assert_eq!(headers.get("X-Weir-Customer"), None);
    assert_eq!([headers.all("X-Forwarded-For"), headers.all("X-Real-IP")], [["127.0.0.1"]; 2]);
    assert_eq!(headers.all("X-Forwarded-Proto"), ["http"]);

    forger("bank").key("ak_secret_acme").header("Connection", "X-Weir-Customer").get("/");
    assert_eq!(upstream.last().headers.all("X-Weir-Customer"), ["acme"]);
    gateway.wait_for_log("trusted_proxies");
    assert_eq!(gateway.log().matches("trusted_proxies").count(), 1);
}

#[test]
fn a_trusted_proxy_is_believed_and_added_to_the_chain() {
    let upstream = Upstream::start();
    let trusting = "listeners = [{ trusted_proxies = ['127.0.0.1'] }]";
    let gateway = Gateway::with_rules(ACME).upstream(&upstream).settings(trusting).start();
    let from = |chain: &str| {
        gateway
            .client()
            .header("X-Forwarded-For", chain)
            .header("X-Forwarded-Proto", "https")
            .get("/")
    };
    assert_eq!(from("203.0.113.1").number("RateLimit-Remaining"), 2);
    assert_eq!(from("203.0.113.2").number("RateLimit-Remaining"), 2);
    assert_eq!(from("198.51.100.9, 203.0.113.2").number("RateLimit-Remaining"), 1);
    let headers = upstream.last().headers;
    assert_eq!(headers.all("X-Forwarded-For"), ["198.51.100.9, 203.0.113.2, 127.0.0.1"]);
    assert_eq!(
        [headers.all("X-Real-IP"), headers.all("X-Forwarded-Proto")],
        [["203.0.113.2"], ["https"]]
    );
}

#[test]
fn the_proxy_protocol_names_the_client_only_for_trusted_peers() {
    let upstream = Upstream::start();
    let listeners = "listeners = [
        { proxy_protocol = true, trusted_proxies = ['127.0.0.1'] },
        { proxy_protocol = true, trusted_proxies = ['192.0.2.1'], address = '127.0.0.1:0' },
    ]";
    let gateway = gateway_for(&upstream).settings(listeners).start();
    let version_2 = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc6\x33\x64\x07\x7f\0\0\x01\x30\x39\0\x50";
    let request = b"GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 192.0.2.99\r\n\r\n";
    for (header, client) in [
        (&b"PROXY TCP4 203.0.113.7 127.0.0.1 12345 80\r\n"[..], "203.0.113.7"),
        (b"PROXY TCP6 2001:db8::1 ::1 12345 80\r\n", "2001:db8::1"),
        (version_2, "198.51.100.7"),
        (b"PROXY UNKNOWN\r\n", "192.0.2.99"),
    ] {
        assert_eq!(gateway.client().raw([header, request].concat()).status, 200);
        assert_eq!(upstream.last().headers.get("X-Real-IP"), Some(client));
    }
    for wrong in
        [&request[..], b"PROXY TCP4 nonsense\r\n", &[&b"PROXY "[..], &[b'x'; 200]].concat()]
    {
        let mut client = gateway.client();
        client.write(wrong).unwrap();
        assert!(client.is_closed());
    }
    let direct = || Client::connect(gateway.listeners[1]);
    assert_eq!(direct().raw([&version_2[..], request].concat()).status, 400);
    assert_eq!(direct().raw(request).status, 200);
}

#[test]
fn hop_by_hop_headers_stop_and_the_rest_pass_as_spelled() {
    let upstream = Upstream::answering(|_| {
        let reply = Reply::ok().header("Connection", "X-Inner").header("X-Inner", "1");
        reply
            .header("Keep-Alive", "timeout=5")
            .header("Set-Cookie", "a=1")
            .header("Set-Cookie", "b=2")
    });
    let gateway = gateway_for(&upstream).start();
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let client = gateway.client().header("Connection", "X-Outer, Upgrade").header("X-Outer", "1");
    let response = client
        .header("Upgrade", "h2c")
        .header("traceparent", trace)
        .header("SOAPAction", "x")
        .get("/");

    let sent = upstream.last().headers;
    assert_eq!(["X-Outer", "Upgrade", "Connection"].map(|name| sent.get(name)), [None; 3]);
    assert_eq!(sent.get("traceparent"), Some(trace));
    assert!(sent.0.iter().any(|(name, _)| name == "SOAPAction"));
    assert_eq!(
        ["X-Inner", "Keep-Alive", "Connection"].map(|name| response.header(name)),
        [None; 3]
    );
    assert_eq!(response.headers.all("Set-Cookie"), ["a=1", "b=2"]);
}

#[test]
fn a_request_keeps_a_plain_id_and_is_otherwise_given_one() {
    let upstream = Upstream::start();
    let gateway = gateway_for(&upstream).start();
    let id = |mut client: Client| {
        let id = client.get("/").header("X-Request-Id").unwrap().to_owned();
        assert_eq!(upstream.last().headers.all("X-Request-Id"), [&id]);
        id
    };
    assert_ne!(id(gateway.client()), id(gateway.client()));
    assert_eq!(id(gateway.client().header("X-Request-Id", "order-42")), "order-42");
    assert_eq!(id(gateway.client().header("X-Request-Id", "<b> \"")).len(), 32);
}

#[test]
fn a_target_is_forwarded_as_a_path_with_dots_resolved_and_the_prefix_stripped() {
    let upstream = Upstream::start();
    let settings = "upstreams.api = { strip_prefix = '/api/', host = 'inner.test' }";
    let gateway = gateway_for(&upstream).settings(settings).start();
    for (target, forwarded) in [
        ("/api/a%20b//C?q=/../x", "/a%20b//C?q=/../x"),
        ("/x/../API/./b?q", "/b?q"),
        ("/api?q", "/?q"),
        ("http://outer.test/api/a", "/a"),
    ] {
        assert_eq!(gateway.client().header("Host", "outer.test").get(target).status, 200);
        assert_eq!(upstream.last().target, forwarded);
    }
    let headers = upstream.last().headers;
    assert_eq!(
        [headers.all("Host"), headers.all("X-Forwarded-Host")],
        [["inner.test"], ["outer.test"]]
    );
    assert_eq!(
        ["/apis", "/a", "/api/../a", "/ap\u{e9}"].map(|target| gateway.get(target).status),
        [404; 4]
    );
}

#[test]
fn bodies_keep_their_framing_whatever_the_method_status_or_version() {
    let upstream = Upstream::answering(|asked| {
        let raw = |text: &'static str| Reply::raw(move |socket| socket.write_all(text.as_bytes()));
        match asked.target.as_str() {
            "/until-close" => raw("HTTP/1.0 200 OK\r\n\r\nall of it"),
            "/hints" => raw(
                "HTTP/1.1 103 Early\r\n\r\nHTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok",
            ),
            "/cut" => raw("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nha\r\n"),
            "/304" => Reply::status(304).body("unsent"),
            "/204" => Reply::status(204),
            _ => Reply::ok().body([b"<", &asked.body[..], b">"].concat()),
        }
    });
    let gateway = gateway_for(&upstream).start();
    let mut client = gateway.client();
    assert_eq!(client.request("HEAD", "/", b"").unwrap().number("Content-Length"), 2);
    assert_eq!([client.get("/304").status, client.get("/204").status], [304, 204]);
    let chunked = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n2\r\nbc\r\n0\r\n\r\n";
    assert_eq!(client.raw(chunked).text(), "<abc>");
    let large: Vec<u8> = (0..3_000_000).map(|index| (index % 251) as u8).collect();
    assert!(client.post("/", &large).body[1..][..large.len()] == large);
    assert_eq!(upstream.connections(), 1);
    assert_eq!(
        [client.get("/until-close").text(), client.get("/hints").text()],
        ["all of it", "ok"]
    );

    let pipelined = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\n";
    assert_eq!(client.raw(format!("{pipelined}1{pipelined}2")).text(), "<1>");
    assert_eq!(client.receive().unwrap().text(), "<2>");
    assert!(client.request("GET", "/cut", b"").is_err());

    let old = gateway.client().raw("GET /until-close HTTP/1.0\r\n\r\n");
    assert_eq!((old.header("Transfer-Encoding"), old.text().as_str()), (None, "all of it"));
}

#[test]
fn a_long_body_arrives_whole_and_its_connection_is_used_again() {
    let body = |size: usize| (0..size).map(|index| (index % 251) as u8).collect::<Vec<_>>();
    let upstream =
        Upstream::answering(move |it| Reply::ok().body(body(it.target[1..].parse().unwrap())));
    let gateway = gateway_for(&upstream).start();
    let mut client = gateway.client();
    for size in [5_000, 70_000, 3_000_001, 1] {
        assert!(client.get(&format!("/{size}")).body == body(size), "{size} bytes");
    }
    assert_eq!(upstream.connections(), 1);
}

#[test]
fn a_long_body_is_neither_padded_nor_allowed_to_run_into_the_next_response() {
    let upstream = Upstream::answering(|request| {
        let sent: usize = request.target[1..].parse().unwrap();
        Reply::raw(move |stream| {
            let head = "HTTP/1.1 200 OK\r\nContent-Length: 500000\r\n\r\n";
            stream.write_all(format!("{head}{}", "x".repeat(sent)).as_bytes())?;
            // The upstream keeps the connection open, with the surplus bytes unread on it.
            if sent > 500_000 { stream.read_exact(&mut [0]) } else { Ok(()) }
        })
    });
    let gateway = gateway_for(&upstream).start();
    let mut client = gateway.client();
    for _ in 0..2 {
        assert_eq!(client.post("/500100", "").body.len(), 500_000);
    }
    assert!(client.request("GET", "/499999", b"").is_err());
}

#[test]
fn an_upstream_may_answer_before_it_has_the_body_and_stream_both_ways() {
    let echo = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let settings = format!("upstreams.api.servers = ['{}']", echo.local_addr().unwrap());
    let gateway = Gateway::with_rules(super::GENEROUS_RULES).settings(&settings).start();
    // Far more than the sockets can hold, so each direction needs the other to keep moving.
    const SIZE: u64 = 48 << 20;
    let mut client = gateway.client();
    client.write(format!("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: {SIZE}\r\n\r\n")).unwrap();
    let mut sender = client.stream.get_ref().try_clone().unwrap();
    std::thread::spawn(move || std::io::copy(&mut std::io::repeat(b'x').take(SIZE), &mut sender));
    std::thread::spawn(move || {
        let (mut socket, _) = echo.accept()?;
        write!(socket, "HTTP/1.1 200 OK\r\nContent-Length: {SIZE}\r\n\r\n")?;
        std::io::copy(&mut &socket, &mut &socket)
    });
    assert_eq!(client.receive().unwrap().body.len() as u64, SIZE);
}

#[test]
fn the_access_log_has_a_line_for_each_request_and_no_key() {
    let upstream = Upstream::start();
    let gateway =
        Gateway::with_rules(ACME).upstream(&upstream).settings("access_log.file = 'log'").start();
    let mut client = gateway.client().key("ak_secret_acme").header("User-Agent", "a\"b");
    let id = client
        .post("/orders?key=ak_secret_acme", "12345")
        .header("X-Request-Id")
        .unwrap()
        .to_owned();
    client.statuses("/", 3);

    let lines =
        wait_for("all are logged", || Some(gateway.json_lines("log")).filter(|it| it.len() == 4));
    let expected = serde_json::json!({
        "request_id": id, "method": "POST", "path": "/orders", "status": 200, "client": "customer:acme",
        "server": upstream.address, "bytes_received": 5, "bytes_sent": 2, "user_agent": "a\"b",
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&lines[0][name], value, "{name}");
    }
    assert_eq!(lines[3]["problem"], "rate_limited");
    assert!(!gateway.read("log").contains("ak_secret"));
}
