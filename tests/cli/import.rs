//! What `import` leaves in the store, and what it says.

use crate::support::both_ways;

#[test]
fn a_file_saved_on_windows_goes_in_in_order() {
    both_ways(|store| {
        let text =
            "\u{feff}{\"key\":\"é\",\"value\":\"first\"}\r\n\r\n{\"key\":\"é\",\"value\":[1, 2]}";
        let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        store.sandbox.write("input.jsonl", bytes);
        assert_eq!(store.run("import input.jsonl").ok(), "Imported 2 records.\n");
        assert_eq!(store.run("export").ok(), "{\"key\":\"é\",\"value\":\"[1, 2]\"}\n");
    });
}

#[test]
fn a_bad_line_keeps_exactly_the_records_before_it() {
    let line = |key: &str| format!("{{\"key\":\"{key}\",\"value\":\"{}\"}}\n", "v".repeat(200));
    let several_batches: String = (0..3000).map(|n| line(&format!("{n:04}"))).collect();
    for bad in ["{\"key\": oops}\n".into(), line(&"k".repeat(lsm::MAX_KEY_LEN + 1))] {
        both_ways(|store| {
            let input = format!("{several_batches}\n{bad}{}", line("after"));
            let message = store.feed("import -", input).fails(2, "line 3002:");
            assert!(message.contains("Imported 3000 records"), "{message}");
            assert!(store.run("export").ok() == several_batches);
        });
    }
}

#[test]
fn other_inputs_get_a_message_that_helps() {
    both_ways(|store| {
        let message = store.feed("import -", "key,value\na,1\n").fails(2, "JSON Lines");
        assert!(message.contains("ldb dump --hex"), "{message}");
        store.run("import missing.jsonl").fails(2, "missing.jsonl");
        assert_eq!(store.run("import -").ok(), "Imported 0 records.\n");

        let cut_short = store.feed("import -", "0x61 ==> 0x62");
        assert!(cut_short.stderr().contains("cut short"));
        assert_eq!(cut_short.ok(), "Imported 1 record.\n");
    });
}
