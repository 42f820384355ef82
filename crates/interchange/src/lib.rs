//! The text formats in which records enter and leave a store.
//!
//! [`Reader`] streams JSON Lines or the output of RocksDB's `ldb dump --hex`, and tells the two
//! apart by the first line. [`write_json_line`] writes what it reads back byte for byte.
//!
//! ```
//! let input = r#"{"key": "answer", "value": 42}"#;
//! for record in interchange::Reader::new(input.as_bytes()) {
//!     assert_eq!(record?.value, b"42");
//! }
//! # Ok::<(), interchange::Error>(())
//! ```

mod error;
mod json;
mod ldb;
mod lines;
mod reader;

pub use error::{Error, Problem, Warning};
pub use json::{write_json, write_json_line};
pub use lines::MAX_LINE_LEN;
pub use reader::{Reader, Record};
