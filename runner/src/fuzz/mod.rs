//! The targets of `make fuzz`. Each gives one input to a parser, and then asks of the result what a run would.

mod archives;
mod engine;
mod modules;
mod mutation;
mod plans;
mod recovery;
mod templates;
#[cfg(test)]
mod tests;
mod values;

use belay_proto::limits::MIB;

pub use self::mutation::mutate;

/// The line between the parts of an input that stands for several files.
const SEPARATOR: &[u8] = b"\n====\n";

pub struct Target {
    /// Also the name of its directory of seeds.
    pub name: &'static str,
    /// Returns `None` if the parser refused the input.
    pub run: fn(&[u8]) -> Option<()>,
    /// The most heap that one input may take.
    pub memory: usize,
}

pub const TARGETS: [Target; 8] = [
    Target { name: "modules", run: modules::run, memory: 16 * MIB },
    // Deflate makes at most 1,032 bytes of one.
    Target { name: "plans", run: plans::run, memory: 128 * MIB },
    Target { name: "values", run: values::run, memory: 16 * MIB },
    Target { name: "journals", run: recovery::run, memory: 64 * MIB },
    Target { name: "locks", run: engine::lock_error, memory: 16 * MIB },
    Target { name: "events", run: engine::events, memory: 16 * MIB },
    Target { name: "archives", run: archives::run, memory: 16 * MIB },
    // A module's template may handle 256 MiB, and a function copies what it handles.
    Target { name: "templates", run: templates::run, memory: 1024 * MIB },
];

/// The first `N` parts of `input`. A missing part is empty.
fn parts<const N: usize>(mut input: &[u8]) -> [&[u8]; N] {
    std::array::from_fn(|_| {
        let length = input.windows(SEPARATOR.len()).position(|it| it == SEPARATOR).unwrap_or(input.len());
        let (part, rest) = input.split_at(length);
        input = rest.strip_prefix(SEPARATOR).unwrap_or(rest);
        part
    })
}

/// Keeps the optimizer from dropping the work that made `result`.
fn keep<T>(result: T) {
    std::hint::black_box(result);
}
