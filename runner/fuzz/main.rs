//! Runs libFuzzer on the target that `FUZZ_TARGET` names. `make fuzz` builds it.

#![no_main]

use std::alloc::System;
use std::sync::LazyLock;

use belay_runner::fuzz::{TARGETS, Target, mutate};
use cap::Cap;

/// libFuzzer's own limit on allocations needs a sanitizer. Past this one, the process aborts.
#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    let Some(target) = TARGETS.into_iter().find(|target| target.name == name) else {
        eprintln!("Set FUZZ_TARGET to one of {}.", TARGETS.map(|target| target.name).join(", "));
        std::process::exit(2)
    };
    // The limit is set once, so a leak reaches it too.
    assert!(HEAP.set_limit(target.memory).is_ok());
    target
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&TARGET), |input: &[u8]| {
    (TARGET.run)(input);
});

libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let mutated = buffer.get(..size).and_then(|input| mutate(input, seed)).filter(|it| it.len() <= max_size);
    let Some(mutated) = mutated else { return libfuzzer_sys::fuzzer_mutate(buffer, size, max_size) };
    buffer.iter_mut().zip(&mutated).for_each(|(place, byte)| *place = *byte);
    mutated.len()
});
