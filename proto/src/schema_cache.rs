//! Looks up and adds the answers of a [`SchemaCache`], within its limits.

use bytes::Bytes;
use prost::Message;

use crate::limits::SCHEMA_CACHE as MAX_BYTES;
use crate::{CachedAnswer, SchemaCache};

const MAX_ANSWERS: usize = 256;
const MAX_NAMES_PER_ANSWER: usize = 4096;

impl SchemaCache {
    pub fn get(&self, name: &[u8]) -> Option<&Bytes> {
        let answer = self.answers.iter().find(|answer| answer.names.iter().any(|known| known == name))?;
        Some(&answer.content)
    }

    /// Equal contents are kept once. The oldest answers and names make room.
    pub fn add(&mut self, mut new: CachedAnswer) {
        new.names.truncate(MAX_NAMES_PER_ANSWER);
        if new.encoded_len() > MAX_BYTES {
            return;
        }
        let names: std::collections::HashSet<_> = new.names.iter().cloned().collect();
        self.answers.iter_mut().for_each(|answer| answer.names.retain(|name| !names.contains(name)));
        for same in self.answers.extract_if(.., |answer| answer.content == new.content).collect::<Vec<_>>() {
            new.content = same.content;
            new.names.extend(same.names);
        }
        new.names.truncate(MAX_NAMES_PER_ANSWER);
        self.answers.insert(0, new);
        let (mut bytes, mut count) = (0, 0);
        self.answers.retain(|answer| {
            bytes += answer.encoded_len();
            count += usize::from(!answer.names.is_empty());
            !answer.names.is_empty() && bytes <= MAX_BYTES && count <= MAX_ANSWERS
        });
    }

    /// Adds the answers of `newer`, unless their names were derived with another key.
    pub fn merge(&mut self, newer: Self) {
        if newer.key == self.key {
            newer.answers.into_iter().take(MAX_ANSWERS).rev().for_each(|answer| self.add(answer));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::MIB;

    fn answer(name: impl ToString, content: impl Into<Bytes>) -> CachedAnswer {
        CachedAnswer { content: content.into(), names: vec![name.to_string().into()] }
    }

    #[test]
    fn a_name_has_its_latest_answer_and_equal_answers_are_kept_once() {
        let mut cache = SchemaCache::default();
        for (name, content) in [("a", "old"), ("b", "new"), ("a", "new"), ("a", "new")] {
            cache.add(answer(name, content));
        }
        assert_eq!(
            cache.answers,
            [CachedAnswer { content: "new".into(), names: vec!["a".into(), "b".into()] }]
        );
        assert_eq!(cache.get(b"c"), None);
    }

    #[test]
    fn the_oldest_answers_and_names_make_room() {
        let mut cache = SchemaCache::default();
        (0..5).for_each(|number| cache.add(answer(number, vec![number; MIB])));
        cache.add(answer("huge", vec![9; MAX_BYTES]));
        let has = |cache: &SchemaCache, name: &str| cache.get(name.as_bytes()).is_some();
        assert_eq!(["1", "2", "4", "huge"].map(|name| has(&cache, name)), [false, true, true, false]);

        (0..=MAX_ANSWERS).for_each(|number| cache.add(answer(number, number.to_string())));
        assert_eq!(cache.answers.len(), MAX_ANSWERS);
        let names = (0..=MAX_NAMES_PER_ANSWER).map(|number| format!("n{number}").into()).collect();
        cache.add(CachedAnswer { content: Bytes::new(), names });
        cache.add(answer("last", ""));
        assert_eq!(cache.answers[0].names.len(), MAX_NAMES_PER_ANSWER);
        assert!(has(&cache, "last"));
    }

    #[test]
    fn answers_under_another_key_are_not_merged() {
        let under = |key: &'static str| SchemaCache { key: key.into(), answers: vec![answer(key, "it")] };
        let mut cache = SchemaCache { answers: Vec::new(), ..under("own") };
        cache.merge(under("other"));
        cache.merge(under("own"));
        assert!(cache == under("own"));
    }
}
