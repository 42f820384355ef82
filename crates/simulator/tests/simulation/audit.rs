//! The checks that apply to every run: no nonce is used twice, and no secret reaches a log or an
//! error. The simulated disk itself looks for secrets in files and their names.

use std::cell::RefCell;
use std::io;
use std::sync::{LazyLock, Once};

use simulator::MARKER;

thread_local! {
    /// What the engine has logged on this thread, which does all of a run's background work too.
    static LOG: RefCell<String> = const { RefCell::new(String::new()) };
}

struct LogWriter;

impl io::Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.push_str(&String::from_utf8_lossy(bytes)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Runs `scenario` with keys that follow from `seed`, and returns how many messages it sealed.
pub fn run(seed: u64, scenario: impl FnOnce()) -> u64 {
    static SUBSCRIBE: Once = Once::new();
    SUBSCRIBE.call_once(|| {
        let format = tracing_subscriber::fmt().without_time().with_writer(|| LogWriter);
        format.with_max_level(tracing::Level::TRACE).init();
    });
    authcrypto::audit::start(seed);
    scenario();
    let report = authcrypto::audit::finish();
    assert_eq!(report.reuses, 0, "a (key, nonce) pair was used twice");
    text(&LOG.take());
    report.seals
}

/// What this run has logged so far.
pub fn log() -> String {
    LOG.with_borrow(String::clone)
}

/// Fails if `text` shows the marker as text, in hex, or as a list of bytes.
pub fn text(text: &str) {
    static FORMS: LazyLock<[String; 4]> = LazyLock::new(|| {
        let list = format!("{:?}", MARKER.as_bytes()).replace(['[', ']'], "");
        [MARKER.into(), hex::encode(MARKER), hex::encode_upper(MARKER), list]
    });
    assert!(!FORMS.iter().any(|form| text.contains(form)), "a secret leaked: {text}");
}

/// Checks the error's texts, and returns its kind.
pub fn error(error: &lsm::Error) -> lsm::ErrorKind {
    text(&format!("{error} {error:?}"));
    error.kind()
}
