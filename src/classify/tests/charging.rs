use super::*;

#[test]
fn a_limit_counts_by_its_values_and_by_address_where_one_is_lacking() {
    let classifier = Classifier::new(
        "limits.user = { rate = '5/s', per = 'Header:X-User' }
         limits.both = { rate = '5/s', per = ['ip', 'header:x-user'] }
         limits.all = { rate = '5/s', per = 'all' }",
    );
    let same = |limit, a: &[_], b: &[_]| {
        subject(&classifier.with(a), limit) == subject(&classifier.with(b), limit)
    };
    let (ada, bob, away) = (("x-user", "ada"), ("x-user", "bob"), ("from", "192.0.2.2"));
    assert!(same("user", &[ada], &[ada, away]) && !same("user", &[ada], &[bob]));
    assert!(!same("both", &[ada], &[ada, away]) && !same("both", &[ada], &[bob]));
    assert!(same("all", &[ada], &[away]));
    assert!(!same("user", &[], &[away]));
    assert!(same("user", &[], &[("x-user", "")]) && same("user", &[], &[ada, bob]));
}

#[test]
fn a_path_parameter_is_one_value_however_it_is_spelled() {
    let classifier = Classifier::new(
        "routes.a = { path = '/a/{Id}', limits.item = { rate = '5/s', per = '{id}' } }",
    );
    let item = |path| subject(&classifier.get(path), "item");
    assert_eq!(item("/a/x"), item("//A/%58;v=2/more"));
    assert_ne!(item("/a/x"), item("/a/y"));
}

#[test]
fn a_routes_limit_counts_by_the_parameter_in_its_own_path() {
    let classifier = Classifier::new(
        "routes.org = { path = '/orgs/{id}', limits.org = { rate = '5/s', per = 'param:id' } }
         routes.user.path = '/orgs/{org}/users/{id}'",
    );
    let org = |path| subject(&classifier.get(path), "org");
    assert_eq!(org("/orgs/a/users/1"), org("/orgs/a"));
    assert_ne!(org("/orgs/a/users/1"), org("/orgs/b/users/1"));
}

#[test]
fn each_plan_has_a_pool_of_its_own() {
    let classifier = Classifier::new(
        "plans.default.limits.pool = { rate = '5/s', per = 'all' }
         plans.pro.limits.pool = { rate = '50/s', per = 'all' }
         customers.a = { plan = 'pro', keys = ['a'] }
         customers.b = { plan = 'pro', keys = ['b'], alert = true }",
    );
    let pool = |key| subject(&classifier.with(&[("x-api-key", key)]), "pool");
    assert_eq!(pool("a"), pool("b"));
    assert_ne!(pool("a"), pool(""));
}

#[test]
fn no_count_is_charged_twice() {
    let classifier = Classifier::new(
        "keys.unknown = 'trust'
         plans.default.limits.address = { rate = '5/s', per = 'ip' }
         routes.a = { host = ['a.test', '*.test'], limits.route = '5/s' }",
    );
    let found = classifier.ask("GET /x%2Fy", &[("host", "a.test"), ("x-api-key", "new")]).unwrap();
    assert_eq!(charged(&found), ["address:1", "minute:1", "route:1", "minute:1"]);
    assert_ne!(found.charges[1].subject, found.charges[3].subject);
}

#[test]
fn a_free_route_is_outside_the_plan_but_not_outside_its_own_limits() {
    let classifier = Classifier::new(
        "limits.all = { rate = '5/s', per = 'all' }\nroutes.a = { cost = 0, limits.own = '5/s' }",
    );
    assert_eq!(charged(&classifier.get("/")), ["own:1"]);
}

#[test]
fn a_charge_settles_by_status_and_by_the_reported_cost() {
    let classifier = Classifier::new(
        "plans.default.limits.requests = { rate = '9/s', counts = 'requests' }
         plans.default.limits.slots.concurrent = 2
         routes.all = { cost = 100, cost_header = 'X-Used', refund = [304, '5XX'] }
         routes.login = { path = '/login', limits.failures = { rate = '5/s', count_only = 401 } }",
    );
    let found = classifier.get("/login");
    assert_eq!(charged(&found), ["minute:100", "requests:1", "slots:1", "failures:1"]);
    assert_eq!(settled(&found, 401, &[]), [100, 1, 1, 1]);
    assert_eq!(settled(&found, 503, &[("x-used", "7")]), [0, 0, 1, 0]);
    for (reported, cost) in
        [("700", 700), ("0", 0), ("2.1", 3), ("-5", 100), ("NaN", 100), ("", 100)]
    {
        assert_eq!(settled(&found, 200, &[("x-used", reported)]), [cost, 1, 1, 0], "{reported}");
    }
}

#[test]
fn a_preflight_spends_only_its_address_s_own_allowance() {
    let classifier = Classifier::new(
        "keys.required = true\nroutes.a = { methods = 'POST', cost = 5, limits.own = '1/s' }",
    );
    let preflight = [("origin", "https://a.test"), ("access-control-request-method", "POST")];
    let found = classifier.ask("OPTIONS /", &preflight).unwrap();
    assert!(found.is_preflight);
    assert_eq!(charged(&found), ["preflights:1"]);
    assert_eq!(classifier.ask("POST /", &preflight).unwrap_err(), Rejection::MissingKey);
}

/// These name the counters in Redis. A change to any resets them all on the next upgrade.
#[test]
fn subjects_and_limit_ids_keep_their_stored_format() {
    let classifier = Classifier::new(
        "keys.unknown = 'trust'
         customers.acme.keys = ['listed']
         limits.all = { rate = '5/s', per = 'all' }
         routes.a.limits.both = { rate = '5/s', per = ['ip', 'header:x-user'] }",
    );
    let found = classifier.with(&[("x-api-key", "listed"), ("x-user", "ada")]);
    let stored =
        found.charges.iter().map(|c| [hex::encode(c.limit.id.0), hex::encode(c.subject.0)]);
    assert_eq!(
        stored.collect::<Vec<_>>(),
        [
            ["8a5993282824", "3cfe56875f03c261ce87c36d"],
            ["dfa16552cadf", "8056dc7aba0472f301896312"],
            ["2b4db306ce34", "b0c6c2f44c1d4d66965fbe45"]
        ]
    );
    let client = |header| hex::encode(classifier.with(&[header]).client.subject.0);
    assert_eq!(client(("x-api-key", "unlisted")), "d4010cacbafbb3d65ef7a557");
    assert_eq!(client(("from", "192.0.2.1")), "bb5c41fb9c852f1793972200");
    assert_eq!(client(("from", "2001:db8::1")), "c1a8251e4464f0bfc9f54251");
}
