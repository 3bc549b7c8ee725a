//! The laws of the lattice, over a universe small enough that random policies are often related.

use std::path::{Path, PathBuf};

use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use subjail_policy::*;

const PATHS: &[&str] = &["/a", "/a/proj", "/a/proj/src", "/a/proj/src/x", "/a/proj-other", "/b"];
const GRANTS: &[&str] = &["*.test", "*.a.test", "a.test", "x.a.test:443", "10.0.0.1:80", "1.1.1.1"];
const HOSTS: &[&str] =
    &["a.test", "x.a.test", "y.a.test", "b.test", "c.org", "10.0.0.1", "1.1.1.1"];
const MODES: &[Mode] = &[Mode::ReadOnly, Mode::WorkspaceWrite, Mode::Full];

fn rarely<T: Default + Clone + std::fmt::Debug>(
    some: impl Strategy<Value = T>,
) -> impl Strategy<Value = T> {
    proptest::option::weighted(0.2, some).prop_map(Option::unwrap_or_default)
}

fn paths() -> impl Strategy<Value = PathSet> {
    vec(select(PATHS), 1..3).prop_map(PathSet::from_iter)
}

fn patterns() -> impl Strategy<Value = Patterns> {
    const LINES: &[&str] = &["/a/**/x", "/a/proj/*", "!/a/proj/src", "/**/new", "/*"];
    let list = || vec(select(LINES).prop_map(String::from), 1..3).prop_map(PatternList);
    let lists = || btree_set(list(), 0..2);
    (lists(), lists(), lists()).prop_map(|(hide, protect, only)| Patterns { hide, protect, only })
}

fn network() -> impl Strategy<Value = Network> {
    let secrets = rarely(btree_set("A@a\\.test(/x)?(,GET)?", 1..3));
    let rules = vec(select(GRANTS), 1..3)
        .prop_map(|grants| grants.into_iter().flat_map(HostRule::parse).flatten().collect());
    let ports = || rarely(btree_set(1..3u16, 1..3));
    (any::<bool>(), rules, ports(), ports(), rarely(any::<bool>()), secrets).prop_map(
        |(on, hosts, host_ports, publish, web_search, secrets)| Network {
            on,
            hosts,
            host_ports,
            publish,
            publish_to: Vec::new(),
            web_search,
            secrets: secrets.iter().flat_map(|grant| grant.parse()).collect(),
        },
    )
}

fn limits() -> impl Strategy<Value = Limits> {
    vec((select(&Limit::ALL[..]), 1..4u64), 1..4).prop_map(|set| {
        let mut limits = Limits::default();
        set.into_iter().for_each(|(limit, value)| *limits.slot(limit) = Some(value));
        limits
    })
}

prop_compose! {
    fn policy()(
        mode in select(MODES), scratch in any::<bool>(), workspace in select(&PATHS[..3]),
        read in rarely(paths()), write in rarely(paths()), only in rarely(paths()),
        protect in rarely(paths()), hide in rarely(paths()), patterns in rarely(patterns()),
        env in rarely(btree_set("[AB]", 1..3)), agents in rarely(btree_set("[AB]", 1..3)),
        network in rarely(network()), limits in rarely(limits()),
    ) -> Policy {
        let only = only.intersection(&[workspace].into_iter().collect());
        let only = (!only.is_empty()).then_some(only);
        Policy { mode, scratch, workspace: workspace.into(), read, write, only, protect, hide, patterns, env, agents, network, limits }
    }
}

/// What a policy can do, found by asking about each thing in the universe. Higher is more.
fn authority(policy: &Policy) -> Vec<u64> {
    let is_full = policy.mode == Mode::Full;
    let mut found = vec![policy.mode as u64];
    for path in PATHS.iter().map(Path::new).flat_map(|path| [path.to_owned(), path.join("new")]) {
        found.extend([policy.can_read(&path), policy.can_write(&path)].map(u64::from));
    }
    for host in HOSTS.iter().filter_map(|host| host.parse().ok()) {
        let reach =
            |port| if is_full { Reach::Anywhere } else { policy.network.reach(&host, port) };
        found.extend([22, 80, 443].map(|port| reach(port) as u64));
    }
    let Network { host_ports, publish, web_search, .. } = &policy.network;
    let grants =
        [1, 2].into_iter().flat_map(|port| [host_ports.contains(&port), publish.contains(&port)]);
    let grants =
        grants.chain(["A", "B"].map(|name| policy.env.contains(name))).chain([*web_search]);
    let requests = [("GET", "/x"), ("GET", "/y"), ("PUT", "/x")];
    let grants = grants.chain(requests.map(|(method, path)| {
        policy.network.secrets.iter().any(|secret| secret.allows(method, path))
    }));
    let grants = grants.chain(["A", "B"].map(|name| policy.agents.contains(name)));
    found.extend(grants.map(|granted| u64::from(granted || is_full)));
    found.extend(Limit::ALL.map(|limit| policy.limits.get(limit).unwrap_or(u64::MAX)));
    found
}

fn is_within(child: &Policy, parent: &Policy) -> bool {
    child.check_within(parent).is_ok()
}

fn does_no_more(child: &Policy, parent: &Policy) -> bool {
    authority(child).into_iter().zip(authority(parent)).all(|(ours, theirs)| ours <= theirs)
}

fn request(asked: Policy) -> Request {
    Request { asked, default_limits: Limits::default() }
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_order_is_reflexive(policy in policy()) {
        prop_assert!(is_within(&policy, &policy));
    }

    #[test]
    fn the_order_is_transitive_antisymmetric_and_means_less_authority(all in vec(policy(), 30)) {
        let related: Vec<(&Policy, &Policy)> = all
            .iter()
            .flat_map(|low| all.iter().filter(|high| is_within(low, high)).map(move |high| (low, high)))
            .collect();
        prop_assert!(related.len() > all.len(), "no two different policies were related");
        for &(low, middle) in &related {
            prop_assert!(does_no_more(low, middle));
            if is_within(middle, low) {
                prop_assert_eq!(authority(low), authority(middle));
            }
            for (_, high) in related.iter().filter(|(from, _)| std::ptr::eq(*from, middle)) {
                prop_assert!(is_within(low, high));
            }
        }
    }

    #[test]
    fn no_chain_of_admitted_requests_ends_above_its_root(root in policy(), asks in vec(policy(), 40)) {
        let mut parent = root.clone();
        for asked in asks {
            if let Ok(child) = admit(&request(asked), &[Ceiling::jail("parent", parent.clone())]) {
                prop_assert!(is_within(&child, &root) && does_no_more(&child, &root));
                parent = child;
            }
        }
    }

    #[test]
    fn an_admitted_request_is_under_every_ceiling(ceilings in vec(policy(), 2), asks in vec(policy(), 40)) {
        let bounds: Vec<_> = ceilings.iter().map(|policy| Ceiling::policy("parent", policy.clone())).collect();
        for child in asks.into_iter().filter_map(|asked| admit(&request(asked), &bounds).ok()) {
            prop_assert!(ceilings.iter().all(|ceiling| does_no_more(&child, ceiling)));
        }
    }
}

fn at(mode: Mode, workspace: &str) -> Policy {
    Policy { mode, workspace: PathBuf::from(workspace), ..Policy::default() }
}

#[test]
fn a_writable_child_stays_under_its_parents_folder() {
    let parent = [Ceiling::volunteered(Mode::WorkspaceWrite, Path::new("/a/proj"))];
    let ask = |mode, folder| admit(&request(at(mode, folder)), &parent);
    assert!(ask(Mode::WorkspaceWrite, "/a/proj/src").is_ok());
    assert!(ask(Mode::ReadOnly, "/a/proj-other").is_ok());
    assert_eq!(
        ask(Mode::WorkspaceWrite, "/a/proj-other").unwrap_err().to_string(),
        "writable workspace `/a/proj-other` is outside `/a/proj`, \
         the ceiling of `--parent workspace-write`"
    );
}

#[test]
fn unset_limits_inherit_and_each_level_spends_one_of_depth() {
    let mut parent = at(Mode::ReadOnly, "/a");
    parent.limits = Limits { memory_bytes: Some(5), max_depth: Some(1), ..Limits::default() };
    let ask = |parent| admit(&request(at(Mode::ReadOnly, "/a")), &[Ceiling::jail("p", parent)]);
    let child = ask(parent).unwrap();
    assert_eq!((child.limits.memory_bytes, child.limits.max_depth), (Some(5), Some(0)));
    assert_eq!(ask(child).unwrap_err().excess.field, Field::Limit(Limit::MaxDepth));
}

#[test]
fn naming_a_host_exactly_does_not_open_inward_addresses_that_the_parent_lacks() {
    let mut parent = at(Mode::ReadOnly, "/a");
    parent.network.on = true;
    let ask = |grant| {
        let mut asked = at(Mode::ReadOnly, "/a");
        asked.network.hosts.extend(HostRule::parse(grant).unwrap());
        admit(&request(asked), &[Ceiling::jail("p", parent.clone())])
    };
    let reach = ask("wiki.test").unwrap().network.reach(&"wiki.test".parse().unwrap(), 443);
    assert_eq!(reach, Reach::Public);
    assert_eq!(ask("10.0.0.1").unwrap_err().excess.field, Field::AllowHost);
}
