//! Running a scenario from seeds, under the audits, so that any failure can be replayed.

use std::cell::Cell;
use std::env;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use simulator::MARKER;

use crate::audit;

/// A seed takes well under a second. One that takes this long will never end.
const HANG: Duration = Duration::from_secs(120);

thread_local! {
    static IS_APART: Cell<bool> = const { Cell::new(false) };
}

/// The size from which the stores of this run and `seed` keep values apart.
pub fn apart_from(seed: u64) -> usize {
    // The workloads' values have a marker and more. So these take all, most or few of them.
    let sizes = [0, MARKER.len(), 3 * MARKER.len()];
    if IS_APART.get() { sizes[seed as usize % 3] } else { usize::MAX }
}

/// The number in the environment variable `name`.
pub fn setting(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

/// Runs `scenario` from each of `count` seeds, with values beside their keys and then apart.
pub fn each(count: u64, scenario: impl Fn(u64) + Clone + Send + 'static) {
    until(count, "seeds", counted(scenario));
}

/// Like [`each`], but only once, for a scenario that is about one kind of store.
pub fn each_as_is(count: u64, scenario: impl Fn(u64) + Clone + Send + 'static) {
    run(count, "seeds", false, counted(scenario));
}

fn counted(scenario: impl Fn(u64) + Clone) -> impl Fn(u64) -> u64 + Clone {
    move |seed| {
        scenario(seed);
        1
    }
}

/// Runs `scenario` from one seed after another, until the counts that it returns add up to `goal`.
/// It does that with values beside their keys and then apart, unless `SIM_APART` is 0 or 1.
pub fn until(
    goal: u64,
    unit: &'static str,
    scenario: impl Fn(u64) -> u64 + Clone + Send + 'static,
) {
    for is_apart in [false, true] {
        if setting("SIM_APART").is_none_or(|only| (only != 0) == is_apart) {
            run(goal, unit, is_apart, scenario.clone());
        }
    }
}

fn run(
    goal: u64,
    unit: &'static str,
    is_apart: bool,
    scenario: impl Fn(u64) -> u64 + Send + 'static,
) {
    let test = thread::current().name().unwrap_or_default().to_owned();
    let (first, goal) = match setting("SIM_SEED") {
        Some(seed) => (seed, 0),
        None => (setting("SIM_FIRST_SEED").unwrap_or(0), goal),
    };
    let (begun, progress) = mpsc::channel();
    let worker = thread::spawn(move || {
        IS_APART.set(is_apart);
        let mut seed = first;
        let mut count = 0;
        let mut seals = 0;
        loop {
            begun.send(seed).unwrap();
            seals += audit::run(seed, || count += scenario(seed));
            if count >= goal {
                return format!(
                    "{count} {unit} (seeds {first}..={seed}), {seals} nonces, no reuse"
                );
            }
            seed = seed.wrapping_add(1);
        }
    });

    let mut seed = first;
    let outcome = loop {
        match progress.recv_timeout(HANG) {
            Ok(next) => seed = next,
            Err(RecvTimeoutError::Timeout) => break Err("hangs"),
            Err(RecvTimeoutError::Disconnected) => break worker.join().map_err(|_| "fails"),
        }
    };
    match outcome {
        Ok(summary) => {
            println!("{test}{}: {summary}", if is_apart { ", values apart" } else { "" })
        }
        Err(what) => panic!(
            "seed {seed} {what}; replay it with:\n  \
             SIM_SEED={seed} SIM_APART={} cargo test -p sealstone-simulator -- --exact {test}",
            u8::from(is_apart)
        ),
    }
}

/// Runs `scenario` with a fault at step 0, 1, 2 and so on, until it returns false to say that it
/// ended before the fault struck. It must take more than `min_steps`, or it would test too little.
pub fn at_every_step(min_steps: usize, scenario: impl Fn(u32) -> bool) {
    let steps = (0..).take_while(|&step| scenario(step)).count();
    assert!(steps > min_steps, "only {steps} steps");
}
