//! JSON Lines: `{"key": "…", "value": "…"}`, with `key_base64` or `value_base64` for other bytes.

use std::fmt;
use std::io::{self, Write};

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};
use serde::ser::Serialize;
use serde_json::error::Category;
use serde_json::ser::{Formatter, Serializer};
use serde_json::value::RawValue;

use crate::{Problem, Record};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Writes one record and its newline. Control characters are escaped, so the line is safe to show
/// on a terminal.
///
/// # Errors
///
/// Returns the error of `out`, which may have taken a part of the line.
pub fn write_json_line(out: &mut impl Write, key: &[u8], value: &[u8]) -> io::Result<()> {
    out.write_all(b"{")?;
    write_field(out, "key", key)?;
    out.write_all(b",")?;
    write_field(out, "value", value)?;
    out.write_all(b"}\n")
}

fn write_field(out: &mut impl Write, name: &str, bytes: &[u8]) -> io::Result<()> {
    let Ok(text) = str::from_utf8(bytes) else {
        return write!(out, "\"{name}_base64\":\"{}\"", BASE64.encode(bytes));
    };
    write!(out, "\"{name}\":")?;
    write_json(out, text)
}

/// Writes `value` as JSON with no line break. Control characters are escaped, so it is safe to show
/// on a terminal.
///
/// # Errors
///
/// Returns the error of `out`, or that of a value which JSON cannot hold.
pub fn write_json(out: &mut impl Write, value: &(impl Serialize + ?Sized)) -> io::Result<()> {
    value.serialize(&mut Serializer::with_formatter(out, TerminalSafe)).map_err(io::Error::from)
}

/// A formatter that also escapes DEL and the C1 controls. JSON allows them unescaped, but terminals
/// act on them.
struct TerminalSafe;

impl Formatter for TerminalSafe {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        mut text: &str,
    ) -> io::Result<()> {
        while let Some((at, control)) = text.char_indices().find(|(_, c)| c.is_control()) {
            let (plain, rest) = text.split_at(at);
            write!(out, "{plain}\\u{:04x}", u32::from(control))?;
            text = rest.split_at(control.len_utf8()).1;
        }
        out.write_all(text.as_bytes())
    }
}

/// The fields of one line, still as JSON text.
#[derive(Default)]
pub(crate) struct Object<'a> {
    key: Option<&'a RawValue>,
    key_base64: Option<&'a RawValue>,
    value: Option<&'a RawValue>,
    value_base64: Option<&'a RawValue>,
    pub(crate) has_other_fields: bool,
}

impl<'a> Object<'a> {
    pub(crate) fn parse(line: &'a str) -> Result<Self, Problem> {
        // The parser's error is dropped, because its message may quote the user's data.
        serde_json::from_str(line).map_err(|error| match error.classify() {
            Category::Eof => Problem::UnfinishedJson,
            _ => Problem::InvalidJson { column: error.column().max(1) },
        })
    }

    pub(crate) fn record(&self) -> Result<Record, Problem> {
        Ok(Record {
            key: field_bytes("key", self.key, self.key_base64)?,
            value: field_bytes("value", self.value, self.value_base64)?,
        })
    }
}

fn field_bytes(
    name: &'static str,
    text: Option<&RawValue>,
    base64: Option<&RawValue>,
) -> Result<Vec<u8>, Problem> {
    let string = |json| serde_json::from_str::<String>(json).ok();
    match (text.map(RawValue::get), base64.map(RawValue::get)) {
        (Some(json), None) if json.starts_with('"') => {
            string(json).map(String::into_bytes).ok_or(Problem::LoneSurrogate(name))
        }
        (Some(json), None) => Ok(json.into()),
        (None, Some(json)) => string(json)
            .and_then(|encoded| BASE64.decode(encoded).ok())
            .ok_or(Problem::InvalidBase64(name)),
        (None, None) => Err(Problem::MissingField(name)),
        (Some(_), Some(_)) => Err(Problem::ConflictingFields(name)),
    }
}

// Written out because a derived impl would take `null` for a missing field and an array for an
// object, and could not tell that it skipped something.
impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, json)) = map.next_entry::<String, &RawValue>()? {
            let slot = match name.as_str() {
                "key" => &mut self.key,
                "key_base64" => &mut self.key_base64,
                "value" => &mut self.value,
                "value_base64" => &mut self.value_base64,
                _ => {
                    self.has_other_fields = true;
                    continue;
                }
            };
            if slot.replace(json).is_some() {
                return Err(A::Error::custom("repeated field"));
            }
        }
        Ok(self)
    }
}
