//! The numbered events of this runner. The console and the `Events` call both read from here, so a slow
//! reader never holds up the engine.

pub mod console;
mod folded;

use std::collections::VecDeque;

use belay_proto::event::Detail;
use belay_proto::limits::MIB;
use belay_proto::resource_progress::Step;
use belay_proto::{Event, Level, Notice, shorten};
pub use belay_redact::Redactor;
use futures::Stream;
use tokio::sync::watch;

use self::folded::FoldedLines;

/// Past this limit the oldest events are dropped.
const MAX_KEPT_BYTES: usize = 8 * MIB;
const MAX_EVENT_BYTES: usize = MIB;

#[derive(Default)]
struct Events {
    kept: VecDeque<Event>,
    kept_bytes: usize,
    next_number: u64,
    redactor: Redactor,
    folded: FoldedLines,
    withholds_new_ids: bool,
    closed: bool,
}

impl Events {
    fn first_from(&self, number: u64) -> Option<&Event> {
        let oldest = self.kept.front()?.number;
        self.kept.get(usize::try_from(number.saturating_sub(oldest)).ok()?)
    }
}

#[derive(Clone, Default)]
pub struct Log(watch::Sender<Events>);

impl Log {
    pub fn redact_with(&self, redactor: Redactor) {
        self.0.send_modify(|events| events.redactor = redactor);
    }

    pub fn learn(&self, sensitive: &[String]) {
        if !sensitive.is_empty() {
            self.0.send_if_modified(|events| {
                events.withholds_new_ids |= !events.redactor.learn(sensitive);
                false
            });
        }
    }

    pub fn withhold_new_ids(&self) {
        self.0.send_modify(|events| events.withholds_new_ids = true);
    }

    pub fn redact(&self, text: &str) -> String {
        self.0.borrow().redactor.apply(text)
    }

    pub fn may_find_secret(&self, text: &str) -> bool {
        self.0.borrow().redactor.may_find_secret(text)
    }

    pub fn push(&self, level: Level, text: &str, detail: Option<Detail>) {
        let (mut released, mut is_taken) = (Vec::new(), false);
        self.0.send_if_modified(|events| {
            (released, is_taken) = events.folded.push(text, level, matches!(detail, Some(Detail::Phase(_))));
            false
        });
        for message in released.iter().flat_map(|lines| lines.messages(|text| self.redact(text))) {
            self.push_now(Level::Info, &message, None);
        }
        if !is_taken {
            self.push_now(level, text, detail);
        }
    }

    fn push_now(&self, level: Level, text: &str, mut detail: Option<Detail>) {
        let is_withheld = self.0.borrow().withholds_new_ids
            && matches!(&detail, Some(Detail::Resource(resource)) if resource.step() == Step::Completed);
        let text = cut(self.redact(if is_withheld { without_id(text) } else { text }));
        if let Some(Detail::Resource(resource)) = &mut detail {
            resource.address = cut(self.redact(&resource.address));
        }
        let unix_millis = jiff::Timestamp::now().as_millisecond();
        self.0.send_modify(|events| {
            let event = Event { number: events.next_number, unix_millis, level: level.into(), text, detail };
            events.next_number += 1;
            events.kept_bytes += weight(&event);
            events.kept.push_back(event);
            while events.kept_bytes > MAX_KEPT_BYTES
                && let Some(oldest) = events.kept.pop_front()
            {
                events.kept_bytes -= weight(&oldest);
            }
        });
    }

    pub fn notice(&self, text: impl AsRef<str>) {
        self.push(Level::Info, text.as_ref(), Some(Detail::Notice(Notice::default())));
    }

    /// A notice on which the controller looks at the run's status at once.
    pub fn alert_controller(&self, text: impl AsRef<str>) {
        self.push(Level::Info, text.as_ref(), Some(Detail::Notice(Notice { awaits_controller: true })));
    }

    pub fn warn(&self, text: impl AsRef<str>) {
        self.push(Level::Warning, text.as_ref(), Some(Detail::Notice(Notice::default())));
    }

    /// Lets followers end once they have read everything.
    pub fn close(&self) {
        self.0.send_modify(|events| events.closed = true);
    }

    pub fn follow(&self, from: u64) -> impl Stream<Item = Event> + use<> {
        futures::stream::unfold((self.0.subscribe(), from), |(mut log, number)| async move {
            let event = {
                let events =
                    log.wait_for(|events| events.closed || events.next_number > number).await.ok()?;
                events.first_from(number)?.clone()
            };
            let next = event.number + 1;
            Some((event, (log, next)))
        })
    }
}

/// The engine shows the attribute `id`, or else `name`.
fn without_id(line: &str) -> &str {
    [" [id=", " [name="]
        .iter()
        .fold(line, |line, mark| line.split_once(mark).map_or(line, |(start, _)| start))
}

fn weight(event: &Event) -> usize {
    let address = match &event.detail {
        Some(Detail::Resource(resource)) => resource.address.len(),
        _ => 0,
    };
    size_of::<Event>() + event.text.len() + address
}

fn cut(text: String) -> String {
    if text.len() <= MAX_EVENT_BYTES {
        return text;
    }
    // This builds a new string, because a truncated one would keep its whole allocation.
    format!("{} (cut at the limit of {} MiB a line)", shorten(text, MAX_EVENT_BYTES), MAX_EVENT_BYTES / MIB)
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;

    use super::*;

    async fn numbers(log: &Log, from: u64) -> Vec<u64> {
        log.follow(from).map(|event| event.number).collect().await
    }

    #[tokio::test]
    async fn events_replay_from_any_number() {
        let log = Log::default();
        ["a", "b", "c"].iter().for_each(|text| log.notice(text));
        log.close();
        assert_eq!(numbers(&log, 0).await, [0, 1, 2]);
        assert_eq!(numbers(&log, 2).await, [2]);
        assert!(numbers(&log, u64::MAX).await.is_empty());
    }

    #[tokio::test]
    async fn a_long_line_is_cut_says_so_and_frees_the_rest() {
        let log = Log::default();
        log.notice("é".repeat(4 * MAX_EVENT_BYTES));
        let events = log.0.borrow();
        let text = &events.kept[0].text;
        assert!(text.ends_with("é... (cut at the limit of 1 MiB a line)"));
        assert!(text.capacity() < 3 * MAX_EVENT_BYTES);
    }

    #[tokio::test]
    async fn a_flood_drops_the_oldest_events_and_keeps_the_numbering() {
        let log = Log::default();
        (0..20).for_each(|_| log.notice("x".repeat(MAX_EVENT_BYTES)));
        log.close();
        assert_eq!(numbers(&log, 0).await, (13..20).collect::<Vec<_>>());
    }
}
