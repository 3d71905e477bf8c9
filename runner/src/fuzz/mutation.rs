//! Changes whole words and lines. libFuzzer's own mutations seldom hit their ends, and so break most texts.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// Copies a word or a line of `input` before or over another, or removes one. For half of the seeds it returns `None`,
/// and leaves the input to libFuzzer.
pub fn mutate(input: &[u8], seed: u32) -> Option<Vec<u8>> {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    let pick = |choice: u8, count: usize| (hasher.hash_one((seed, choice)) as usize).checked_rem(count);
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let mut units: Vec<&[u8]> = match pick(0, 6)? {
        0 => input.split_inclusive(|byte| *byte == b'\n').collect(),
        1 | 2 => input.chunk_by(|left, right| is_word(left) && is_word(right)).collect(),
        _ => return None,
    };
    let copied = *units.get(pick(1, units.len())?)?;
    let place = pick(2, units.len())?;
    match pick(3, 4)? {
        0 => units.insert(place, copied),
        1 => drop(units.remove(place)),
        _ => *units.get_mut(place)? = copied,
    }
    Some(units.concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_and_lines_are_copied_and_removed_whole() {
        let results: Vec<_> = (0..2000).filter_map(|seed| mutate(b"one two\nthree\n", seed)).collect();
        for expected in ["three\n", "one two\none two\nthree\n", "one three\nthree\n"] {
            assert!(results.contains(&expected.as_bytes().to_vec()), "{expected}");
        }
        assert!((0..20).all(|seed| mutate(b"", seed).is_none()));
    }
}
