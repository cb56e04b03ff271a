use super::*;
use crate::support::{Certificates, RedisSentinel, RedisServer};

fn tls(trusted: &Certificates, own: &Certificates) -> String {
    let [cert, key] = ["client.pem", "client.key"].map(|name| own.path(name));
    format!("tls.ca = {:?}\ntls.cert = {cert:?}\ntls.key = {key:?}\n", trusted.path("ca.pem"))
}

#[test]
fn tls_works_with_a_private_authority_and_a_client_certificate() {
    let certificates = Certificates::generate();
    let server = RedisServer::with_tls(&certificates);
    for name in ["", "tls.server_name = 'redis.test'"] {
        server.run::<()>(&["FLUSHALL"]);
        let store = Store::connect(&server.tls_url(), &(tls(&certificates, &certificates) + name));
        let expected: Vec<_> = (1..=2000).map(Ok).collect();
        assert_eq!(store.take_at_once(vec![subject(1); 2000]), expected);
        assert_eq!([1, 2].map(|_| store.increment("beats").unwrap()), [1, 2]);
    }
}

#[test]
fn tls_trusts_no_other_authority_or_name_and_takes_up_renewed_files() {
    let (ours, theirs) = (Certificates::generate(), Certificates::generate());
    let server = RedisServer::with_tls(&ours);
    for (more, expected) in [
        (String::new(), "invalid peer certificate"),
        (tls(&theirs, &ours), "invalid peer certificate"),
        (tls(&ours, &ours) + "tls.server_name = 'other.test'", "not valid for name"),
    ] {
        let complaint = Store::connect(&server.tls_url(), &more).complaint();
        assert!(complaint.contains(expected), "{complaint}");
    }

    let store = Store::connect(&server.tls_url(), &tls(&ours, &theirs));
    assert!(store.take(subject(1)).is_err());
    for name in ["client.pem", "client.key"] {
        std::fs::copy(ours.path(name), theirs.path(name)).unwrap();
    }
    assert_eq!(store.used(subject(1)), 0);
}

#[test]
fn a_tls_file_that_is_missing_or_wrong_is_named_at_once() {
    let files = Certificates::generate();
    for (good, bad, expected) in [
        ("ca.pem", "none.pem", "none.pem as the TLS `ca`"),
        ("client.pem", "client.key", "holds no PEM certificate"),
        ("client.key", "server.key", "server.key as the TLS `key`"),
    ] {
        let settings = settings("rediss://127.0.0.1", &tls(&files, &files).replace(good, bad));
        let error = Redis::new(&settings).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_wrong_or_missing_password_is_named_and_not_repeated() {
    let server = RedisServer::with_config("requirepass s/e@same");
    assert!(Store::connect(&server.url(), "").complaint().contains("wants a password"));
    let complaint = Store::connect(&server.url(), "password = 'barley'").complaint();
    assert!(
        complaint.contains("refused the user name or password") && !complaint.contains("barley")
    );
    assert_eq!(Store::connect(&server.url(), "password = 's/e@same'").take(subject(1)), Ok(1));
}

#[test]
fn sentinels_and_servers_have_logins_of_their_own() {
    let servers = RedisSentinel::start();
    servers.primary.add_user("counter", "barley", "~* +@all");
    let url = servers.sentinel.add_user(
        "finder",
        "sesame",
        "+sentinel|master +sentinel|get-master-addr-by-name",
    );
    let store =
        Store::connect(&url, "sentinel = 'counts'\nusername = 'counter'\npassword = 'barley'");
    assert_eq!(store.take(subject(1)), Ok(1));
    assert!(servers.primary.run::<String>(&["CLIENT", "LIST"]).contains("user=counter"));
}
