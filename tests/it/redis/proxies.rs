//! Several servers behind one address.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::thread;

use super::*;
use crate::support::{Fleet, Gateway, Port, Process, RedisCluster, RedisServer, Upstream};

const RULES: &str = "
    customers.acme.keys = ['ak_acme']
    plans.default.limits.hourly = '10/hour'
    routes.api.path = '/'
";

/// A real twemproxy.
pub struct Twemproxy {
    port: Port,
    _held: (Process, Port, tempfile::NamedTempFile),
}

impl Twemproxy {
    pub const HASH_TAG: &str = "hash_tag: '{}'";

    /// `setting` is one more line of its pool's settings.
    pub fn before(servers: &[RedisServer], setting: &str) -> Self {
        let (port, statistics) = (Port::reserve(), Port::reserve());
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let listen = port.address();
        writeln!(file, "weir:\n  listen: {listen}\n  redis: true\n  {setting}\n  servers:")
            .unwrap();
        servers.iter().for_each(|server| writeln!(file, "    - {}:1", server.address()).unwrap());
        let mut command = Command::new("nutcracker");
        command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
        command.args([
            "-o",
            "/dev/null",
            "-a",
            "127.0.0.1",
            "-s",
            &statistics.number().to_string(),
        ]);
        let process = Process::spawn(command.arg("-c").arg(file.path()));
        eventually("twemproxy listens", || TcpStream::connect(listen).is_ok());
        Self { port, _held: (process, statistics, file) }
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.port.address())
    }
}

/// The URL of a relay to a cluster node, which changes the mode in its reply to HELLO to
/// `standalone`. Redis Software and Redis Cloud answer so, and still refuse keys of two slots.
fn disguised(node: SocketAddr) -> String {
    const MODE: &[u8] = b"mode\r\n$7\r\ncluster";
    let relay = move |mut client: TcpStream| -> io::Result<()> {
        let mut server = TcpStream::connect(node)?;
        let (mut from_client, mut to_server) = (client.try_clone()?, server.try_clone()?);
        thread::spawn(move || {
            let _ = io::copy(&mut from_client, &mut to_server);
            to_server.shutdown(Shutdown::Both)
        });
        let mut buffer = [0; 16 * 1024];
        while let length @ 1.. = server.read(&mut buffer)? {
            let mut bytes = buffer[..length].to_vec();
            if let Some(at) = memchr::memmem::find(&bytes, MODE) {
                bytes.splice(at..at + MODE.len(), *b"mode\r\n$10\r\nstandalone");
            }
            client.write_all(&bytes)?;
        }
        Ok(())
    };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|client| drop(thread::spawn(move || relay(client))));
    });
    url
}

/// Three gateways hold many clients at once to their limits, and every command works.
fn assert_all_works(url: &str) -> Fleet {
    let upstream = Upstream::start();
    let settings =
        format!("rules.source = 'redis'\nredis = {{ urls = ['{url}'], timeout = '30s' }}");
    let customers = (0..32).map(|client| format!("customers.c{client}.keys = ['key-{client}']\n"));
    let fleet =
        Fleet::start(3, &(customers.collect::<String>() + RULES), upstream.address, &settings);
    thread::scope(|scope| {
        for client in 0..32 {
            let (key, gateways) = (format!("key-{client}"), &fleet.gateways);
            scope.spawn(move || {
                let statuses =
                    gateways.iter().flat_map(|it| it.client().key(&key).statuses("/", 10));
                assert_eq!(statuses.collect::<Vec<_>>(), [&[200; 10][..], &[429; 20]].concat());
            });
        }
    });
    assert_eq!(fleet.decisions_from("fallback"), 0);

    let gateway = &fleet.gateways[0];
    assert_eq!(gateway.client().key("ak_acme").statuses("/", 11)[10], 429);
    eventually("the refusal is known", || says(gateway, &["why", "acme"]).contains("refused 1"));
    says(gateway, &["reset", "acme"]);
    fleet.gateways[1].wait_for_log("customer:acme");
    assert_eq!(fleet.gateways[1].client().key("ak_acme").get("/").number("RateLimit-Remaining"), 9);
    for limit in ["11/hour", "12/hour"] {
        gateway.write("next.toml", RULES.replace("10/hour", limit));
        says(gateway, &["rules", "push", gateway.path("next.toml").to_str().unwrap(), "--wait"]);
    }
    says(gateway, &["rules", "rollback"]);
    fleet.gateways[2].wait_for_log("version 3 of the rules is in force");
    assert!(says(gateway, &["fleet"]).contains("3 gateways"));
    fleet
}

/// Calls that are submitted together share a command if they may.
fn assert_each_count_is_in_one_place(store: &Store) {
    let subjects: Vec<_> = (0..50).chain(0..50).map(subject).collect();
    assert_eq!(store.take_at_once(subjects), [[Ok(1); 50], [Ok(2); 50]].concat());
    assert!((0..50).all(|number| store.take(subject(number)) == Ok(3)));
    assert_eq!(store.metric("weir_redis_failures_total"), 0);
}

#[test]
fn a_sharded_redis_that_calls_itself_standalone_is_found_out_and_no_call_is_lost() {
    let cluster = RedisCluster::start(1);
    let (node, url) = (&cluster.primaries[0], disguised(cluster.primaries[0].address()));
    assert_all_works(&url);

    let store = Store::connect(&url, "");
    node.run::<()>(&["CONFIG", "RESETSTAT"]);
    assert_each_count_is_in_one_place(&store);
    assert!(node.info("errorstats").contains("CROSSSLOT"));
    node.run::<()>(&["CONFIG", "RESETSTAT"]);
    assert_eq!(store.take_at_once((0..50).map(subject).collect()), [Ok(4); 50]);
    assert!(!node.info("errorstats").contains("CROSSSLOT"));
}

#[test]
fn limits_are_shared_behind_twemproxy() {
    let servers = [(); 3].map(|()| RedisServer::start());
    let proxy = Twemproxy::before(&servers, Twemproxy::HASH_TAG);
    assert_each_count_is_in_one_place(&Store::connect(&proxy.url(), ""));
    assert!(servers.iter().all(|server| !server.run::<Vec<String>>(&["KEYS", "w1{*"]).is_empty()));
    assert_all_works(&proxy.url()).gateways[0].wait_for_log("through a proxy");
}

#[test]
fn a_server_that_dies_behind_twemproxy_opens_the_breaker_until_it_is_back() {
    let mut servers = [RedisServer::start()];
    let proxy = Twemproxy::before(&servers, "");
    let store = Store::connect(&proxy.url(), "");
    assert_eq!(store.take(subject(1)), Ok(1));
    servers[0].kill();
    store.wait_until_unavailable(subject(1));
    let refusal = store.runtime.block_on(store.redis.ready(PATIENCE)).unwrap_err();
    assert!(refusal.to_string().contains("Connection refused"), "{refusal}");
    servers[0].restart();
    assert_eq!(store.used(subject(1)), 0);
}

#[test]
fn what_cannot_work_behind_twemproxy_is_named() {
    let servers = [(); 3].map(|()| RedisServer::start());
    let untagged = Twemproxy::before(&servers, "");
    let settings = format!("redis.urls = ['{}']", untagged.url());
    let gateway =
        Gateway::with_rules(RULES).upstream(&Upstream::start()).settings(&settings).start();
    gateway.wait_for_log("spreads one client's counts over its servers");

    let locked = [RedisServer::with_config("requirepass sesame")];
    let proxy = Twemproxy::before(&locked, "redis_auth: sesame");
    for (path, more, expected) in [
        ("", "", "it wants a password"),
        ("", "password = 'barley'", "refused the user name or password"),
        ("", "username = 'weir'\npassword = 'sesame'", "takes a password, but no user name"),
        ("/2", "password = 'sesame'", "a proxy takes no database"),
    ] {
        let complaint = Store::connect(&(proxy.url() + path), more).complaint();
        assert!(complaint.contains(expected), "{complaint}");
    }
    assert_eq!(Store::connect(&proxy.url(), "password = 'sesame'").take(subject(1)), Ok(1));
}
