//! Sets the clocks of one thread ahead, for all code in this test program.
//!
//! The standard library reads every clock through the C library's `clock_gettime`. The linker
//! prefers the function of that name which is defined here.

#![allow(unsafe_code, reason = "this replaces a function of the C library")]

use std::cell::Cell;
use std::time::{Duration, Instant, SystemTime};

use rustix::time::{ClockId, clock_gettime as read_clock};

thread_local! {
    static SECONDS_AHEAD: Cell<i64> = const { Cell::new(0) };
}

pub fn set_ahead(ahead: Duration) {
    SECONDS_AHEAD.set(ahead.as_secs().cast_signed());
}

#[unsafe(no_mangle)]
extern "C" fn clock_gettime(clock: libc::clockid_t, time: &mut libc::timespec) -> libc::c_int {
    let clock = if clock == libc::CLOCK_REALTIME { ClockId::Realtime } else { ClockId::Monotonic };
    // This asks the kernel, and not the C library.
    let now = read_clock(clock);
    time.tv_sec = now.tv_sec + SECONDS_AHEAD.get();
    time.tv_nsec = now.tv_nsec;
    0
}

#[test]
fn both_of_the_standard_clocks_can_be_set_ahead() {
    let instant = Instant::now();
    let time = SystemTime::now();
    set_ahead(Duration::from_secs(86_400));
    assert!(instant.elapsed() > Duration::from_secs(80_000));
    assert!(time.elapsed().unwrap() > Duration::from_secs(80_000));
}
