//! The same seeded requests go to the JSON gateways of etcd 3.7 and of Sealstone. The statuses and the
//! bodies must be equal. They cover keys, leases, watches, users, alarms, hashes, locks and elections.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use etcd::wire::{election::*, lock::*, *};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::{net::TcpStream, time::timeout};

use super::{Site, oracle, requests::Random, seeds};
use crate::cluster::Cluster;

const STEPS: usize = 2000;
const USERS: [&str; 3] = ["root", "ada", "grace"];

struct Side {
    address: String,
    connection: SendRequest<Full<Bytes>>,
    tokens: BTreeMap<String, String>,
}

impl Side {
    async fn connect(url: &str) -> Self {
        let address = url.replace("http://", "");
        let socket = TcpStream::connect(&address).await.unwrap();
        let (connection, task) = handshake(TokioIo::new(socket)).await.unwrap();
        tokio::spawn(task);
        Self { address, connection, tokens: BTreeMap::new() }
    }

    /// Of a stream that does not end, it takes the first line, and for a watch all events up to `last`.
    async fn post(
        &mut self,
        route: &str,
        user: &str,
        body: &Value,
        last: Option<&Value>,
    ) -> (u16, Value) {
        let mut request =
            hyper::Request::post(format!("/v3/{route}")).header("host", &self.address);
        if let Some(token) = self.tokens.get(user) {
            request = request.header("authorization", token);
        }
        if self.connection.ready().await.is_err() {
            self.connection = Self::connect(&self.address).await.connection;
        }
        let request = request.body(Full::from(body.to_string())).unwrap();
        let (head, mut reply) = self.connection.send_request(request).await.unwrap().into_parts();
        let is_endless = ["watch", "election/observe"].contains(&route);
        let (mut text, mut lines) = (Vec::new(), Vec::<Value>::new());
        while let Some(frame) = reply.frame().await {
            text.extend(frame.unwrap().into_data().unwrap_or_default());
            if is_endless && text.ends_with(b"\n") {
                lines = serde_json::Deserializer::from_slice(&text)
                    .into_iter()
                    .map(Result::unwrap)
                    .collect();
                let has_last =
                    |line: &Value| events(line).any(|it| Some(&it["kv"]["mod_revision"]) == last);
                if last.is_none()
                    || lines.iter().any(|it| has_last(it) || it["result"]["canceled"] == true)
                {
                    // Dropping the body closes the connection.
                    self.connection = Self::connect(&self.address).await.connection;
                    break;
                }
            }
        }
        let mut found = match is_endless {
            true if last.is_some() => {
                json!([lines[0], Vec::from_iter(lines.iter().flat_map(events))])
            }
            true => lines.swap_remove(0),
            false => serde_json::from_slice(&text).unwrap(),
        };
        if let Some(token) = found["token"].as_str() {
            self.tokens.insert(body["name"].as_str().unwrap().into(), token.into());
        }
        normalize(&mut found);
        (head.status.as_u16(), found)
    }
}

fn events(line: &Value) -> impl Iterator<Item = &Value> {
    line["result"]["events"].as_array().into_iter().flatten()
}

/// Takes out what differs between two etcds too: ids, tokens, seconds left, and the order of sets.
fn normalize(value: &mut Value) {
    if let Value::Array(elements) = value {
        elements.iter_mut().for_each(normalize);
    }
    let Value::Object(fields) = value else { return };
    let has_time_left = fields.contains_key("grantedTTL");
    for (name, value) in fields {
        match &**name {
            "cluster_id" | "member_id" | "raft_term" | "token" => *value = Value::Null,
            "TTL" if has_time_left => *value = Value::Null,
            "keys" | "leases" | "alarms" => {
                value.as_array_mut().unwrap().sort_by_key(Value::to_string)
            }
            _ => normalize(value),
        }
    }
}

/// Writes a request in another of the ways that JSON allows for it.
fn vary(value: &mut Value, random: &mut Random) {
    if let Value::Array(elements) = value {
        elements.iter_mut().for_each(|it| vary(it, random));
    }
    let Value::Object(fields) = value else { return };
    for (name, mut value) in std::mem::take(fields) {
        vary(&mut value, random);
        let is_number =
            ["revision", "limit", "lease", "ID", "TTL"].iter().any(|it| name.ends_with(it));
        match value.as_str().filter(|_| random.one_in(3)) {
            Some(text) if is_number => value = json!(text.parse::<i64>().unwrap()),
            Some("DESCEND") => value = json!(2),
            Some(text) if name == "key" => {
                value = json!(text.trim_end_matches('=').replace('/', "_"))
            }
            _ => {}
        }
        let capitalized = |word: &str| word[..1].to_uppercase() + &word[1..];
        let camel_case =
            name.split('_').map(String::from).reduce(|a, b| a + &capitalized(&b)).unwrap();
        fields.insert(if random.one_in(3) { camel_case } else { name }, value);
    }
    if random.one_in(20) {
        fields.insert("unknown".into(), json!({"a": [1, null]}));
        fields.entry("ignore_value").or_insert(Value::Null);
        fields.remove("ignoreValue");
    }
}

/// Whether etcd lets a user read a range that ends before it starts depends on the shape of a tree.
fn remove_empty_ranges(value: &mut Value) {
    let bytes = |name: &str| STANDARD.decode(value[name].as_str().unwrap_or_default()).unwrap();
    let is_empty = bytes("range_end") != [0] && bytes("range_end") <= bytes("key");
    match value {
        Value::Array(elements) => elements.iter_mut().for_each(remove_empty_ranges),
        Value::Object(fields) => {
            fields.retain(|name, _| !(is_empty && name == "range_end"));
            fields.values_mut().for_each(remove_empty_ranges);
        }
        _ => {}
    }
}

/// A request with a number that its enum lacks has no JSON form, and is left out.
fn to(route: &'static str, request: impl Serialize) -> Option<(&'static str, Value)> {
    Some((route, serde_json::to_value(request).ok()?))
}

fn data_request(random: &mut Random) -> Option<(&'static str, Value)> {
    let id = random.lease();
    // Two leases have a line each, so no one waits, and there are no more than twelve keys.
    let lease = id.signum();
    let name = format!("a{lease}").into_bytes();
    let key = [&name[..], format!("/{lease}").as_bytes()].concat();
    let leader =
        Some(LeaderKey { name: name.clone(), key: key.clone(), rev: random.revision(), lease });
    let leader = leader.filter(|_| !random.one_in(10));
    let value = vec![random.rng.u8(..2)];
    match random.rng.u8(..100) {
        0..15 => to("kv/range", random.range()),
        15..35 => to("kv/put", random.put()),
        35..40 => to("kv/deleterange", random.delete()),
        40..60 => to("kv/txn", random.txn()),
        60..62 => {
            to("kv/compaction", CompactionRequest { revision: random.revision(), physical: true })
        }
        62..68 => to("lease/grant", LeaseGrantRequest { id, ttl: 3600 }),
        68..70 => to("kv/lease/revoke", LeaseRevokeRequest { id }),
        70..73 => to("lease/keepalive", LeaseKeepAliveRequest { id }),
        73..76 => to("lease/timetolive", LeaseTimeToLiveRequest { id, keys: random.rng.bool() }),
        76..78 => to("lease/leases", LeaseLeasesRequest {}),
        78..83 => to("maintenance/hashkv", HashKvRequest { revision: random.revision() }),
        83..86 => to("lock/lock", LockRequest { name, lease }),
        86 => to("lock/unlock", UnlockRequest { key }),
        87..90 => to("election/campaign", CampaignRequest { name, lease, value }),
        90..93 => to("election/proclaim", ProclaimRequest { leader, value }),
        93..95 => to("election/resign", ResignRequest { leader }),
        95..97 => to("election/leader", LeaderRequest { name }),
        _ => {
            let action = random.rng.choice([0, 0, 1, 2, 2, 2, 2, 2, 2]).unwrap();
            to(
                "maintenance/alarm",
                AlarmRequest { action, member_id: 7, alarm: random.rng.i32(0..2) },
            )
        }
    }
}

fn auth_request(
    random: &mut Random,
    has_room: impl Fn(&str) -> bool,
) -> Option<(&'static str, Value)> {
    let mut pick =
        || if random.one_in(30) { "" } else { random.rng.choice(USERS).unwrap() }.to_owned();
    let (name, role) = (pick(), pick());
    let password = if random.one_in(10) { "wrong" } else { "right" };
    let RangeRequest { key, range_end, .. } = random.range();
    let perm = Some(Permission {
        perm_type: random.rng.i32(0..3),
        key: key.clone(),
        range_end: range_end.clone(),
    });
    // No call has the root user's password changed, so the test can always log in.
    let password_of = |name: &str| if name == "root" { "right" } else { password };
    match random.rng.u8(..100) {
        0..6 => {
            let options = json!({"no_password": name == "grace" && random.rng.bool()});
            to(
                "auth/user/add",
                json!({"password": password_of(&name), "name": name, "options": options}),
            )
        }
        6..8 => to("auth/user/changepw", json!({"password": password_of(&name), "name": name})),
        8..10 => to("auth/user/delete", AuthUserDeleteRequest { name }),
        10..20 => to("auth/authenticate", json!({"name": name, "password": password})),
        20..35 => {
            let role = if name == "root" || role != "root" || random.one_in(5) {
                role
            } else {
                name.clone()
            };
            to("auth/user/grant", AuthUserGrantRoleRequest { user: name, role })
        }
        35..40 => to("auth/user/revoke", AuthUserRevokeRoleRequest { name, role }),
        40..45 => to("auth/user/get", AuthUserGetRequest { name }),
        45..47 => to("auth/user/list", AuthUserListRequest {}),
        47..54 => to("auth/role/add", AuthRoleAddRequest { name }),
        54..56 => to("auth/role/delete", AuthRoleDeleteRequest { role }),
        // Past twelve permissions, etcd's sort mixes those that start at one key.
        56..75 if !has_room(&name) => to("auth/role/delete", AuthRoleDeleteRequest { role: name }),
        56..75 => to(
            "auth/role/grant",
            AuthRoleGrantPermissionRequest { name, perm: perm.filter(|_| !random.one_in(20)) },
        ),
        75..82 => to("auth/role/revoke", AuthRoleRevokePermissionRequest { role, key, range_end }),
        82..87 => to("auth/role/get", AuthRoleGetRequest { role }),
        87..89 => to("auth/role/list", AuthRoleListRequest {}),
        89..92 => to("auth/status", AuthStatusRequest {}),
        92..98 => to("auth/enable", AuthEnableRequest {}),
        _ => to("auth/disable", AuthDisableRequest {}),
    }
}

/// The routes that have been called, with the statuses of their answers.
type Seen = BTreeSet<(&'static str, u16)>;

struct Pair {
    theirs: Side,
    ours: Side,
    seed: u64,
    seen: Seen,
}

impl Pair {
    async fn post(
        &mut self,
        route: &'static str,
        user: &str,
        body: Value,
        last: Option<&Value>,
    ) -> Value {
        let both = async {
            tokio::join!(
                self.theirs.post(route, user, &body, last),
                self.ours.post(route, user, &body, last)
            )
        };
        let context = format!("seed {}: {route} as {user:?}: {body}", self.seed);
        let (expected, found) = timeout(Duration::from_secs(60), both).await.expect(&context);
        assert!(
            found == expected,
            "{context}\netcd: {} {}\nours: {} {}",
            expected.0,
            expected.1,
            found.0,
            found.1
        );
        self.seen.insert((route, found.0));
        found.1
    }

    /// Watches from a past revision up to the newest change of a range, and observes an election.
    async fn stream(&mut self, random: &mut Random, user: &str) {
        let WatchCreateRequest { key, range_end, prev_kv, .. } = random.watch();
        let range_end = if range_end > key { range_end } else { vec![0] };
        let newest = RangeRequest {
            key: key.clone(),
            range_end: range_end.clone(),
            sort_target: 3,
            sort_order: 2,
            ..Default::default()
        };
        let newest =
            self.post("kv/range", "root", json!(newest), None).await["kvs"][0]["mod_revision"]
                .clone();
        if let Some(revision) = newest.as_str().map(|it| it.parse::<i64>().unwrap()) {
            let start_revision = (revision - random.rng.i64(0..10)).max(1);
            let create = WatchCreateRequest {
                key,
                range_end,
                prev_kv,
                start_revision,
                ..Default::default()
            };
            // Events after the newest that is left are deletes, which may come in a later line.
            let create = WatchCreateRequest { filters: vec![1], ..create };
            self.post("watch", user, json!({"create_request": create}), Some(&newest)).await;
        }
        let ask = json!(LeaderRequest { name: format!("a{}", random.lease().signum()).into() });
        if self.post("election/leader", user, ask.clone(), None).await["kv"].is_object() {
            self.post("election/observe", user, ask, None).await;
        }
    }
}

async fn compare(url: &str, seed: u64) -> Seen {
    let etcd = oracle();
    let (theirs, ours) = (Side::connect(&etcd.url).await, Side::connect(url).await);
    let mut pair = Pair { theirs, ours, seed, seen: Seen::new() };
    let mut random = Random { rng: fastrand::Rng::with_seed(seed), revision: 1 };
    for name in ["root", "ada"] {
        pair.post("auth/user/add", "", json!({"name": name, "password": "right"}), None).await;
        pair.post("auth/role/add", "", json!({"name": name}), None).await;
        pair.post("auth/user/grant", "", json!({"user": name, "role": name}), None).await;
    }
    let (mut compactions, mut granted) = (Vec::new(), BTreeMap::<String, usize>::new());
    for _ in 0..STEPS {
        let user =
            random.rng.choice(["root", "root", "root", "ada", "ada", "grace", "nobody"]).unwrap();
        let request = match random.rng.u8(..100) {
            0..4 => {
                pair.stream(&mut random, user).await;
                None
            }
            4..30 => {
                auth_request(&mut random, |role| granted.get(role).is_none_or(|&count| count < 12))
            }
            _ => data_request(&mut random),
        };
        let Some((route, mut body)) = request else { continue };
        let hashed = body["revision"].as_str().map_or(random.revision.to_string(), String::from);
        // For a revision that it has compacted at, etcd answers with the hash from before that.
        if route == "maintenance/hashkv"
            && [&json!(hashed), &body["revision"]].iter().any(|it| compactions.contains(*it))
        {
            continue;
        }
        compactions.extend((route == "kv/compaction").then(|| body["revision"].clone()));
        if route.starts_with("kv/") {
            remove_empty_ranges(&mut body);
        }
        vary(&mut body, &mut random);
        let role = body["name"].as_str().or(body["role"].as_str()).unwrap_or_default().to_owned();
        let reply = pair.post(route, user, body, None).await;
        match route {
            _ if reply["code"].is_number() => {}
            "auth/role/grant" => *granted.entry(role).or_default() += 1,
            "auth/role/delete" => drop(granted.remove(&role)),
            _ => {}
        }
        random.revision =
            reply["header"]["revision"].as_str().map_or(random.revision, |it| it.parse().unwrap());
        let is_logged_out = ["invalid auth token", "user name is empty"]
            .iter()
            .any(|it| reply.to_string().contains(it));
        if is_logged_out && user != "nobody" && (user == "root" || random.one_in(3)) {
            pair.post("auth/authenticate", "", json!({"name": user, "password": "right"}), None)
                .await;
        }
    }
    pair.seen
}

/// Fails if the runs have done too little to show anything.
fn check_coverage(runs: &[Seen]) {
    let wanted =
        [("kv/put", 200), ("kv/txn", 403), ("kv/range", 401), ("watch", 200), ("lock/lock", 200)];
    for wanted in wanted.iter().filter(|_| !runs.is_empty()) {
        assert!(runs.iter().any(|seen| seen.contains(wanted)), "no run came to {wanted:?}");
    }
}

#[tokio::test]
async fn json_replies_equal_etcds() {
    let mut runs = Vec::new();
    for seed in seeds(2) {
        let site = Site::new();
        let server = site.start();
        runs.push(compare(&server.url, seed).await);
    }
    check_coverage(&runs);
}

#[tokio::test]
async fn so_do_those_of_a_clusters_follower() {
    for seed in seeds(1) {
        let cluster = Cluster::running();
        compare(&cluster.members[(cluster.leader() + 1) % 3].url, seed).await;
    }
}
