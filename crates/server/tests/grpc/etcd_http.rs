//! HTTP on the clients' port: etcd's gateway, its probes and its metrics.

use sealstone_client::Right;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::access::Site;
use crate::etcd_api::serve;
use crate::fixture::{Fixture, eventually, soon};
use crate::http::{Http, next_line, text};

const WATCH_K: &str = r#"{"create_request": {"key": "aw=="}}"#;

#[tokio::test]
async fn both_versions_serve_calls_and_streams() {
    for version in [1, 2] {
        let (fixture, mut etcd) = serve(|_| {}).await;
        let mut watcher = Http::plain(fixture.address, version).await;
        let mut events = watcher.open("/v3/watch", &[], Some(WATCH_K)).await.into_body();
        assert_eq!(next_line(&mut events).await["result"]["created"], true);

        let mut http = Http::plain(fixture.address, version).await;
        let lease = r#"{"ID": "9007199254740993", "TTL": 60}"#;
        assert_eq!(http.post("lease/grant", lease).await.1["ID"], "9007199254740993");
        let put = r#" {"key": "aw==", "value": "\/\/8=", "prevKv": null, "later": [1]}
        "#;
        assert_eq!(http.post("kv/put", put).await.1["header"]["revision"], "2");
        assert_eq!(etcd.get("k", 0).await.unwrap().kvs[0].value, [0xff, 0xff]);
        let kv = json!({"key": "aw==", "value": "//8=", "create_revision": "2", "mod_revision": "2", "version": "1"});
        assert_eq!(next_line(&mut events).await["result"]["events"], json!([{"kv": kv}]));
        etcd.put("k", vec![0; 300_000]).await;
        let large = next_line(&mut events).await;
        assert_eq!(large["result"]["events"][0]["kv"]["value"], "A".repeat(400_000));

        let twice = http.open("/v3/lease/keepalive", &[], Some(&format!("{lease}\n{lease}"))).await;
        assert_eq!(text(twice).await.1.matches(r#""TTL":"60"}}"#).count(), 2);
        let members = http.post("cluster/member/list", "").await.1;
        assert_eq!(members["members"][0]["clientURLs"], json!(["http://server:1"]));

        drop((events, watcher, http));
        fixture.memory_falls_to(0).await;
    }
}

#[tokio::test]
async fn a_bad_request_is_told_why() {
    let (fixture, _) = serve(|_| {}).await;
    let huge = format!(r#"{{"key": "aw==", "value": "{}"}}"#, "A".repeat(2_200_000));
    let deep = format!(r#"{{"a": {}{}}}"#, "[".repeat(500), "]".repeat(500));
    let long = format!(r#"{{"sort_order": "{}"}}"#, "A".repeat(30_000));
    let cases = [
        ("kv/range", &*long, 400, "unknown variant"),
        ("kv/put", "", 400, "key is not provided"),
        ("kv/put", "{\"key\": ", 400, "the JSON is malformed"),
        ("kv/put", "[]", 400, "the JSON is malformed"),
        ("kv/put", r#"{"key": "!"}"#, 400, "the JSON is malformed"),
        ("kv/put", r#"{"key": "aw=="} {"key": "aw=="}"#, 400, "more than one"),
        ("kv/put", &deep, 400, "recursion limit"),
        ("kv/put", &huge, 400, "request is too large"),
        ("kv/range", r#"{"key": "aw==", "sort_order": "down"}"#, 400, "unknown variant `down`"),
        ("lease/revoke", r#"{"ID": 1}"#, 404, "lease not found"),
        ("cluster/member/add", "{}", 501, "sealstone cluster"),
        ("nothing", "{}", 404, "Not Found"),
    ];
    for (version, (route, body, status, words)) in
        [1, 2].into_iter().flat_map(|it| [it; 12].into_iter().zip(cases))
    {
        let (found, error) = Http::plain(fixture.address, version).await.post(route, body).await;
        assert!(
            found == status && error["message"].as_str().unwrap().contains(words),
            "{words}: {found} {error}"
        );
    }
    let mut http = Http::plain(fixture.address, 1).await;
    assert_eq!(http.get("/v3/kv/range").await.0, 501);
    assert_eq!(http.post("watch", "{]").await.1["error"]["code"], 3);
    let from_page = [("origin", "https://page.example")];
    assert_eq!(http.post_with("kv/put", &from_page, r#"{"key": "aw=="}"#).await.0, 403);
    assert_eq!(http.post("kv/range", r#"{"key": "aw=="}"#).await.1["header"]["revision"], "1");
}

#[tokio::test]
async fn an_early_answer_leaves_the_connection_open() {
    let (fixture, _) = serve(|_| {}).await;
    let mut socket = TcpStream::connect(fixture.address).await.unwrap();
    for _ in 0..2 {
        socket
            .write_all(b"POST /v3/none HTTP/1.1\r\nhost: a\r\ncontent-length: 100000\r\n\r\n")
            .await
            .unwrap();
        let mut read = Vec::new();
        while !read.ends_with(b"}") {
            assert!(soon("an answer", socket.read_buf(&mut read)).await.unwrap() > 0);
        }
        socket.write_all(&[b' '; 100_000]).await.unwrap();
    }
}

#[tokio::test]
async fn a_stream_that_is_not_read_gives_its_memory_back() {
    let mut fixture = Fixture::new();
    fixture.limits.patience.reading = std::time::Duration::from_millis(500);
    fixture.restart_with_etcd(Default::default()).await;
    let mut etcd = crate::etcd_api::Etcd(fixture.channel().await);
    for number in 0..20 {
        etcd.put(&format!("k{number}"), vec![0; 1 << 20]).await;
    }
    let mut http = Http::plain(fixture.address, 1).await;
    let watch = r#"{"create_request": {"key": "aw==", "range_end": "bA==", "prev_kv": true}}"#;
    let _unread = http.open("/v3/watch", &[], Some(watch)).await;
    etcd.delete_all().await;
    fixture.memory_falls_to(0).await;
}

#[tokio::test]
async fn json_is_charged_before_it_is_parsed() {
    let mut fixture = Fixture::new();
    fixture.limits.memory = 8 << 20;
    fixture.restart_with_etcd(Default::default()).await;
    let many = format!(r#"{{"success": [{}{{}}]}}"#, "{},".repeat(20_000));
    let (status, error) = Http::plain(fixture.address, 2).await.post("kv/txn", &many).await;
    assert_eq!((status, &error["code"]), (429, &json!(8)), "{error}");
    fixture.memory_falls_to(0).await;
}

#[tokio::test]
async fn certificates_and_rights_count_as_they_do_in_grpc() {
    let mut site = Site::new();
    site.fixture.restart_with_etcd(Default::default()).await;
    let reader = site.client_with(Right::Read, Some(".etcd"), "k").await;
    let stranger = site.authority.issue_client("stranger").unwrap();
    for version in [1, 2] {
        let mut http = Http::tls(&site, &reader, version).await;
        assert_eq!(http.post("kv/range", r#"{"key": "aw=="}"#).await.0, 200);
        let denial = (403, json!({"code": 7, "message": "etcdserver: permission denied"}));
        assert_eq!(http.post("kv/range", r#"{"key": "YQ=="}"#).await, denial);
        assert_eq!(http.post("kv/put", r#"{"key": "aw=="}"#).await, denial);
        assert_eq!(http.get("/health").await.0, 200);
        let mut http = Http::tls(&site, &stranger, version).await;
        for page in ["/health", "/version", "/metrics", "/readyz"] {
            assert_eq!(http.get(page).await.0, 403, "{page}");
        }
    }
    let mut http = Http::tls(&site, &reader, 1).await;
    let members = http.post("cluster/member/list", "").await.1;
    assert_eq!(members["members"][0]["clientURLs"], json!(["https://server:1"]));
}

#[tokio::test]
async fn probes_tell_of_alarms_and_of_lost_witnesses() {
    let (mut fixture, _) = serve(|_| {}).await;
    fixture.restart_with_witness().await;
    let mut http = Http::plain(fixture.address, 1).await;
    assert!(http.get("/version").await.1.contains(r#""etcdserver":"3.7.0""#));
    assert_eq!(http.get("/health").await, (200, r#"{"health":"true","reason":""}"#.into()));
    assert_eq!(http.get("/readyz").await, (200, "ok\n".into()));
    assert_eq!(http.get("/livez?verbose").await.1, "[+]serializable_read ok\nok\n");
    assert_eq!(http.get("/readyz/nothing").await.0, 404);

    http.post("maintenance/alarm", r#"{"action": "ACTIVATE", "alarm": "CORRUPT"}"#).await;
    assert_eq!(
        http.get("/health").await,
        (503, "{\"health\":\"false\",\"reason\":\"ALARM CORRUPT\"}\n".into())
    );
    assert!(http.get("/readyz").await.1.contains("[-]data_corruption failed"));
    for page in ["/health?exclude=CORRUPT", "/readyz?exclude=data_corruption", "/livez"] {
        assert_eq!(http.get(page).await.0, 200, "{page}");
    }
    http.post("maintenance/alarm", r#"{"action": "DEACTIVATE", "alarm": "CORRUPT"}"#).await;

    std::fs::rename(fixture.path("trusted"), fixture.path("away")).unwrap();
    assert!(http.get("/health").await.1.contains("RAFT NO LEADER"));
    assert_eq!(http.get("/readyz/linearizable_read").await.0, 503);
    assert_eq!(
        [http.get("/livez").await.0, http.get("/health?serializable=true").await.0],
        [200; 2]
    );
}

#[tokio::test]
async fn metrics_have_etcds_names_and_none_of_a_users_words() {
    let (fixture, mut etcd) = serve(|it| it.quota_bytes = Some(1 << 30)).await;
    let watch = etcd.watch("marker", |_| {}).await;
    etcd.put("marker", "marker").await;
    etcd.get("marker", 99).await.unwrap_err();
    let mut http = Http::plain(fixture.address, 1).await;
    http.get("/marker").await;
    let metrics = http.get("/metrics").await.1;
    let kv = r#"grpc_service="etcdserverpb.KV",grpc_type="unary"} 1"#;
    let lines = [
        "etcd_server_has_leader 1",
        "etcd_server_is_leader 1",
        "etcd_server_leader_changes_seen_total 0",
        "etcd_server_proposals_pending 0",
        "etcd_server_proposals_failed_total 0",
        "etcd_server_quota_backend_bytes 1073741824",
        "etcd_disk_wal_fsync_duration_seconds_count 1",
        "etcd_disk_backend_commit_duration_seconds_count 1",
        "etcd_debugging_mvcc_watcher_total 1",
        "etcd_debugging_mvcc_watch_stream_total 1",
        "etcd_debugging_mvcc_current_revision 2",
        &format!(r#"grpc_server_started_total{{grpc_method="Put",{kv}"#),
        &format!(r#"grpc_server_handled_total{{grpc_code="OutOfRange",grpc_method="Range",{kv}"#),
    ];
    for line in lines {
        assert!(metrics.lines().any(|it| it == line), "{line}\n{metrics}");
    }
    let above_zero = "etcd_server_proposals_committed_total etcd_server_proposals_applied_total \
        etcd_mvcc_db_total_size_in_bytes etcd_network_client_grpc_received_bytes_total \
        etcd_network_client_grpc_sent_bytes_total process_cpu_seconds_total process_open_fds \
        process_max_fds process_resident_memory_bytes process_start_time_seconds";
    for name in above_zero.split(' ') {
        let value =
            metrics.lines().find_map(|it| it.strip_prefix(name)?.trim().parse::<f64>().ok());
        assert!(value > Some(0.0), "{name}");
    }
    assert!(!metrics.contains("marker"));
    drop(watch);
    let is_gone =
        async || http.get("/metrics").await.1.contains("\netcd_debugging_mvcc_watcher_total 0");
    eventually("the watch is no longer counted", is_gone).await;
}

/// The headers are those of the first call of CoreDNS 1.8.4, with its etcd client of 3.5.0.
#[tokio::test]
async fn an_old_go_clients_authority_is_accepted() {
    const START: &[u8] = b"\x83\x86\x45\x16/etcdserverpb.KV/Range";
    const AUTHORITY: &[u8] =
        b"\x41\x9c\xff\xa3\x54\x64\x98\x74\x51\xea\x0f\xfd\xce\x94\xd7\x71\x86\x02\
        \x27\x57\x02\xe0\x5c\x37\x1a\x6c\x20\x0f\xff\x3f";
    const TYPE: &[u8] = b"\x5f\x10application/grpc";
    let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
    };
    let (fixture, mut etcd) = serve(|_| {}).await;
    etcd.put("k", "found").await;
    let mut socket = TcpStream::connect(fixture.address).await.unwrap();
    socket
        .write_all(&[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &frame(4, 0, 0, &[])[..]].concat())
        .await
        .unwrap();
    let first = [START, AUTHORITY, TYPE].concat();
    // The second call takes all from the table, and the third names the authority again.
    for (stream, headers) in [(1, &first[..]), (3, b"\x83\x86\xc0\xbf\xbe"), (5, &first)] {
        let call = [frame(1, 4, stream, headers), frame(0, 1, stream, b"\0\0\0\0\x03\x0a\x01k")];
        socket.write_all(&call.concat()).await.unwrap();
        let mut read = Vec::new();
        while !read.windows(5).any(|it| it == b"found") {
            assert!(soon("an answer", socket.read_buf(&mut read)).await.unwrap() > 0);
        }
    }
}
