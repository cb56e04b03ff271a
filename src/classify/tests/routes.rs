use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::rules::Priority;

const ROUTES: &str = "
    [routes]
    all = { path = '/', upstream = 'api' }
    search = { path = '/search', cost = 10, limits.searches = '5/s' }
    saved = { path = '/search/saved', priority = 'low', limits.saved = '5/s' }
    health = { path = '/health', exact = true, cost = 0 }
    export = { path = '/users/{id}/Export', methods = 'get', cost = 50, upstream = 'jobs' }
    mine = { path = '/users/me/{what}', cost = 2 }";

#[test]
fn a_route_inherits_what_it_does_not_set_and_every_covering_limit_applies() {
    let found = Classifier::new(ROUTES).get("/search/saved/7");
    assert_eq!(
        (found.route.as_deref().unwrap(), found.upstream.as_deref()),
        ("saved", Some("api"))
    );
    assert_eq!(found.priority, Priority::Low);
    assert_eq!(charged(&found), ["minute:10", "saved:1", "searches:1"]);
}

#[test]
fn a_path_covers_whole_segments_and_an_exact_one_nothing_below() {
    let classifier = Classifier::new(ROUTES);
    assert_eq!(&*classifier.get("/searching").route.unwrap(), "all");
    assert_eq!(&*classifier.get("/health/deep").route.unwrap(), "all");
    assert!(classifier.get("/health?full=1").charges.is_empty());
}

#[test]
fn a_literal_segment_beats_a_parameter_and_get_covers_head() {
    let classifier = Classifier::new(ROUTES);
    let route = |line| classifier.ask(line, &[]).unwrap().route.unwrap().to_string();
    assert_eq!(route("GET /users/me/Export"), "mine");
    assert_eq!(route("HEAD /users/7/Export"), "export");
    assert_eq!(route("get /users/7/Export"), "export");
    assert_eq!(route("POST /users/7/Export"), "all");
}

#[test]
fn hosts_match_in_any_spelling_and_the_narrowest_wins() {
    let classifier = Classifier::new(
        "routes.one.host = ['api.example.com', 'api.test']
         routes.any = { host = '*.Example.com', limits.wide = '5/s' }",
    );
    let ask = |host| classifier.ask("GET /", &[("host", host)]);
    for host in ["api.example.com", "API.example.com.:8443"] {
        assert_eq!(&*ask(host).unwrap().route.unwrap(), "one");
        assert_eq!(charged(&ask(host).unwrap()), ["minute:1", "wide:1"]);
    }
    assert_eq!(&*ask("api.test").unwrap().route.unwrap(), "one");
    assert_eq!(&*ask("a.b.example.com").unwrap().route.unwrap(), "any");
    for host in ["example.com", "notexample.com", "", "[::1]:80"] {
        assert_eq!(ask(host).unwrap_err(), Rejection::NoRoute);
    }
}

#[test]
fn no_spelling_of_a_route_is_cheaper() {
    let classifier = Classifier::new(ROUTES);
    for path in [
        "/search?x=1",
        "//search",
        "/%73earch",
        "/a/../search",
        "/SEARCH",
        "/search/",
        "/./search",
        "/a/%2E%2e/search",
        "/../../search",
        "/search;v=1",
        "/;x/search",
        "/%2Fsearch",
        "/\\search",
        "/search%2Fx",
        "/health/../search",
        "/search%3Bx",
        "/%C5%BFearch",
        "/search#/../health",
    ] {
        assert_eq!(charged(&classifier.get(path)), ["minute:10", "searches:1"], "{path}");
    }
    for path in
        ["/users/a%2Fb/Export", "/users/a\\b/export", "/users/;/Export", "/users/7%2FExport"]
    {
        assert_eq!(classifier.get(path).cost, 50, "{path}");
    }
}

#[test]
fn a_cheap_route_is_cheap_only_as_it_is_written() {
    let classifier = Classifier::new(ROUTES);
    for path in ["/HEALTH", "//health", "/health;x", "/health%2F", "/health/"] {
        assert_eq!(classifier.get(path).cost, 1, "{path}");
    }
    assert_eq!(classifier.get("/users/ME/Export").cost, 50);
    assert_eq!(classifier.get("/a/../%68ealth").cost, 0);
}

#[test]
fn only_dot_segments_change_the_forwarded_path() {
    let classifier = Classifier::new(ROUTES);
    assert_eq!(classifier.get("//A%2fb;c/.d/...").path, None);
    for (sent, forwarded) in [("/A/./b//c/../%41", "/A/b//%41"), ("/a/b/..", "/a/"), ("/..", "/")] {
        assert_eq!(classifier.get(sent).path.as_deref(), Some(forwarded));
    }
}

#[test]
fn a_path_that_upstreams_would_resolve_differently_is_rejected() {
    let classifier = Classifier::new(ROUTES);
    let rejection = |path| classifier.ask(&format!("GET {path}"), &[]).unwrap_err();
    for path in ["/search/..;/health", "/search/..%2Fhealth", "/a\\..\\search", "/a/%2e%2e%5cb"] {
        assert_eq!(rejection(path), Rejection::HiddenDotSegment, "{path}");
    }
    for path in ["search", "", "/a%00", "/a%2", "/a%u002e"] {
        assert_eq!(rejection(path), Rejection::MalformedPath, "{path}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_forwarded_path_is_charged_as_the_sent_one_was(
        path in "(/(search|health|users|Export|\\.|\\.\\.|%2e|%2F|;|\\\\|é|%){0,2}){1,6}",
    ) {
        let classifier = Classifier::new(ROUTES);
        if let Ok(sent) = classifier.ask(&format!("GET {path}"), &[]) {
            let forwarded = classifier.get(sent.path.as_ref().unwrap_or(&path));
            prop_assert_eq!(charged(&forwarded), charged(&sent));
            prop_assert_eq!(forwarded.path, None);
        }
    }
}
