//! Inputs as people save them, good and bad.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use std::io::{self, Read};

use interchange::{Error, Problem, Reader, Record, Warning, write_json_line};

fn record(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Record {
    Record { key: key.as_ref().into(), value: value.as_ref().into() }
}

/// Hands over one byte at a time, as a slow pipe may.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.by_ref().take(1).read(buffer)
    }
}

fn read(input: impl AsRef<[u8]>) -> Result<Vec<Record>, Error> {
    Reader::new(Trickle(input.as_ref())).collect()
}

fn encodings(text: &str) -> [Vec<u8>; 3] {
    [
        text.into(),
        text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ]
}

#[test]
fn encodings_and_line_endings_change_neither_records_nor_line_numbers() {
    let json = [r#"{"key":"é","value":"𝄞"}"#, r#" { "value": "", "key": "b" } "#];
    let dump = ["0xC3A9 ==> 0xF09D849E", "0x62 ==> 0x"];
    for [first, second] in [json, dump] {
        for (mark, end) in ["", "\u{feff}"]
            .into_iter()
            .flat_map(|mark| ["\n", "\r\n", "\r"].map(|end| (mark, end)))
        {
            let text = format!("{mark}{end}{first}{end} \t{end}{mark}{second}");
            for input in encodings(&text) {
                assert_eq!(read(input).unwrap(), [record("é", "𝄞"), record("b", "")], "{text:?}");
            }
            for input in encodings(&format!("{text}{end}oops{end}")) {
                assert_eq!(read(input).unwrap_err().line, 5, "{text:?}");
            }
        }
    }
}

#[test]
fn other_json_values_keep_their_exact_text() {
    for json in
        ["null", "true", "1.50", "1e999", "123456789012345678901234567890", r#"{"b": [1], "a": 2}"#]
    {
        let line = format!(r#"{{"key": 7, "value": {json} }}"#);
        assert_eq!(read(line).unwrap(), [record("7", json)]);
    }
}

#[test]
fn written_lines_read_back_and_hold_no_control_characters() {
    let every_byte: Vec<u8> = (0..=255).collect();
    let every_latin_1_character: String = ('\0'..='ÿ').collect();
    for bytes in [
        &every_byte,
        every_latin_1_character.as_bytes(),
        b"",
        b"\"42\"",
        "\u{feff}\u{2028}".as_bytes(),
    ] {
        let mut line = Vec::new();
        write_json_line(&mut line, bytes, bytes).unwrap();
        assert_eq!(read(&line).unwrap(), [record(bytes, bytes)]);
        assert!(!str::from_utf8(&line).unwrap().trim_end().contains(char::is_control));
    }
}

#[test]
fn empty_inputs_hold_no_records() {
    for input in ["", "\n\n", "\u{feff}", "Keys in range: 0\n"] {
        assert_eq!(read(input).unwrap(), []);
    }
}

#[test]
fn errors_name_the_cause_and_never_quote_the_input() {
    let cases: [(&[u8], &str); 18] = [
        (b"secret,value", "JSON Lines"),
        (br#"[{"key":"secret"}]"#, "JSON array"),
        (b"secret ==> value", "without --hex"),
        (b"\x1f\x8b\x08\0secret", "compressed"),
        (b"{\n\"key\": \"secret\"", "not complete"),
        (br#"{"secret": 1}"#, r#"no "key""#),
        (br#"{"key": "secret"}"#, r#"no "value""#),
        (br#"{"key": "secret", "value": 1, "value": 2}"#, "column"),
        (br#"{"key": "secret", "value": 1}{}"#, "column 30"),
        (br#"{"key": "secret", "key_base64": "", "value": 1}"#, "both"),
        (br#"{"key_base64": "secret!", "value": 1}"#, "Base64"),
        (br#"{"key": "secret\ud800", "value": 1}"#, "surrogate"),
        (b"{\"key\": \"secret\xe9\", \"value\": 1}", "UTF-8"),
        (b"\xff\xfe{\0\0\xd8}\0", "UTF-16"),
        (b"0x61 ==> 0x6", "whole hexadecimal bytes"),
        (b"0x61 ==> :0x62 0x63:0x64", "wide columns"),
        (b"0x61 ==> 0x63:0x64", "wide columns"),
        (b"0x61 ==> : 0x63:", "wide columns"),
    ];
    for (input, cause) in cases {
        let message = read(input).unwrap_err().to_string();
        assert!(message.starts_with("line 1: ") && message.contains(cause), "{message}");
        assert!(!message.contains("secret"), "{message}");
    }
}

#[test]
fn an_endless_line_is_refused_and_ends_the_input() {
    let mut reader = Reader::new(io::repeat(b'x'));
    assert!(matches!(reader.next(), Some(Err(Error { line: 1, problem: Problem::TooLong }))));
    assert!(reader.next().is_none());
}

#[test]
fn doubtful_inputs_leave_a_warning() {
    let whole = "0x61 ==> 0x62\nKeys in range: 1\n";
    let cases = [
        (whole, None),
        ("\n", Some(Warning::Empty)),
        (&whole.repeat(2), None),
        ("0x61 ==> 0x62", Some(Warning::UncountedDump)),
        ("0x ==> 0x\nKeys in range: 2", Some(Warning::MiscountedDump { declared: 2, found: 1 })),
        ("\n{\"key\":1,\"value\":2,\"ttl\":3}", Some(Warning::IgnoredFields { first_line: 2 })),
    ];
    for (input, warning) in cases {
        let mut reader = Reader::new(input.as_bytes());
        assert!(reader.by_ref().all(|record| record.is_ok()));
        assert_eq!(reader.warning(), warning);
    }
}
