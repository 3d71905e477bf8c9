mod large_inputs;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::TARGETS;

fn entries(dir: &Path) -> BTreeSet<PathBuf> {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// A seed that its parser refuses would leave the fuzzer far from the parser's inner parts.
#[test]
fn each_target_has_seeds_and_accepts_them() {
    let all = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds");
    assert_eq!(entries(&all), TARGETS.iter().map(|target| all.join(target.name)).collect());
    let mut refused = Vec::new();
    for target in TARGETS {
        let seeds = entries(&all.join(target.name)).into_iter();
        refused.extend(seeds.filter(|seed| (target.run)(&fs::read(seed).unwrap()).is_none()));
    }
    assert!(refused.is_empty(), "{refused:#?}");
}
