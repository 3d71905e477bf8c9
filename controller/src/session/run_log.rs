//! A run's log, phases and progress, built from the runner's events. After a controller restart, the runner replays
//! the events.

use std::collections::VecDeque;

use belay_api::{PhaseTime, Progress};
use belay_core::status::time;
use belay_proto::event::Detail;
use belay_proto::resource_progress::Step;
use belay_proto::{Event, Phase, ResourceProgress, shorten};
use jiff::Timestamp;

/// A long log keeps its head and its tail. Together they fit in a ConfigMap even if they do not compress.
const HEAD_BYTES: usize = 128 << 10;
const TAIL_BYTES: usize = 768 << 10;
const MAX_LINE_BYTES: usize = 32 << 10;
/// A tenant chooses the runner's image, so the size of an event cannot be trusted.
const MAX_EVENT_LINES: usize = 2000;
const MAX_PHASES: usize = 16;
const MAX_IN_FLIGHT: usize = 10;
const MAX_ADDRESS_BYTES: usize = 200;

#[derive(Default)]
pub struct RunLog {
    /// The number of the next event.
    pub next: u64,
    pub log_is_stored: bool,
    head: String,
    tail: VecDeque<String>,
    tail_bytes: usize,
    dropped_lines: u64,
    phases: Vec<(&'static str, Timestamp)>,
    last_at: Option<Timestamp>,
    finished_at: Option<Timestamp>,
    progress: Option<Progress>,
}

impl RunLog {
    pub fn add_event(&mut self, event: &Event) {
        let at = Timestamp::from_millisecond(event.unix_millis).unwrap_or_default();
        if event.number > self.next {
            self.write(
                at,
                &format!("belay: {} lines were not read in time and are lost", event.number - self.next),
            );
        }
        self.next = event.number.saturating_add(1);
        self.last_at = Some(at);
        let text = event.shown();
        let mut lines = text.split('\n');
        lines.by_ref().take(MAX_EVENT_LINES).for_each(|line| self.write(at, line));
        if lines.next().is_some() {
            self.write(at, "belay: the rest of this message is left out");
        }
        match &event.detail {
            Some(Detail::Phase(phase)) => self.enter(Phase::try_from(*phase).unwrap_or_default(), at),
            Some(Detail::Resource(resource)) => self.count(resource),
            _ => {}
        }
    }

    pub fn is_complete(&self) -> bool {
        self.finished_at.is_some()
    }

    /// The text of the log. Each line begins with a timestamp, as in the kubelet's logs.
    pub fn log(&self) -> String {
        let mut log = self.head.clone();
        if let Some((at, _)) =
            self.tail.front().filter(|_| self.dropped_lines > 0).and_then(|it| it.split_once(' '))
        {
            log += &format!("{at} belay: {} lines are left out here\n", self.dropped_lines);
        }
        log.extend(self.tail.iter().map(String::as_str));
        if let Some(at) = self.last_at.filter(|_| !self.is_complete()) {
            log += &format!("{at} belay: the runner was lost or not heard from here on\n");
        }
        log
    }

    pub fn progress(&self) -> Option<Progress> {
        self.progress.clone()
    }

    /// The first phase is the start of the pod. The last phase has no duration until the run has ended.
    pub fn phases(&self, created_at: Timestamp, ended_at: Option<Timestamp>) -> Vec<PhaseTime> {
        let starts = || [("Starting", created_at)].into_iter().chain(self.phases.iter().copied());
        let ends = starts().skip(1).map(|(_, at)| Some(at)).chain([self.finished_at.or(ended_at)]);
        let phase = |((name, start), end): ((&str, Timestamp), Option<Timestamp>)| PhaseTime {
            name: name.to_owned(),
            started_at: time(start),
            // The node's clock may be behind the controller's.
            millis: end.map(|end| (end.as_millisecond() - start.as_millisecond()).max(0)),
        };
        starts().zip(ends).map(phase).collect()
    }

    fn write(&mut self, at: Timestamp, text: &str) {
        let line = format!("{at} {}\n", shorten(text.to_owned(), MAX_LINE_BYTES));
        if self.tail.is_empty() && self.head.len() + line.len() <= HEAD_BYTES {
            return self.head.push_str(&line);
        }
        self.tail_bytes += line.len();
        self.tail.push_back(line);
        while self.tail_bytes > TAIL_BYTES
            && let Some(oldest) = self.tail.pop_front()
        {
            self.tail_bytes -= oldest.len();
            self.dropped_lines += 1;
        }
    }

    fn enter(&mut self, phase: Phase, at: Timestamp) {
        let name = match phase {
            Phase::Preparing | Phase::Initializing => "Initializing",
            Phase::Planning | Phase::AwaitingApply => "Planning",
            Phase::AwaitingReview => "Reviewing",
            Phase::Held => "Held",
            Phase::Applying => "Applying",
            Phase::ReadingOutputs => "ReadingOutputs",
            Phase::Recovering => "Recovering",
            Phase::Finished => return self.finished_at = Some(at),
            Phase::Unspecified | Phase::Idle => return,
        };
        if self.phases.last().is_none_or(|(last, _)| *last != name) && self.phases.len() < MAX_PHASES {
            self.phases.push((name, at));
        }
    }

    /// Updates the progress of the apply. Reads are ignored, because a plan does not count them.
    fn count(&mut self, resource: &ResourceProgress) {
        if resource.step() == Step::Planned
            || !["create", "update", "delete"].contains(&resource.action.as_str())
        {
            return;
        }
        let progress = self.progress.get_or_insert_default();
        let address = shorten(resource.address.clone(), MAX_ADDRESS_BYTES);
        progress.in_flight.retain(|other| *other != address);
        match resource.step() {
            Step::Started if progress.in_flight.len() < MAX_IN_FLIGHT => progress.in_flight.push(address),
            Step::Completed => progress.done += 1,
            Step::Failed => progress.failed += 1,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::testing::at;

    fn emit(run_log: &mut RunLog, second: i64, text: &str, detail: Option<Detail>) {
        let unix_millis = at(second).as_millisecond();
        run_log.add_event(&Event {
            number: run_log.next,
            unix_millis,
            level: 0,
            text: text.to_owned(),
            detail,
        });
    }

    #[test]
    fn phases_are_timed_and_the_last_phase_of_a_killed_run_ends_with_the_run() {
        let mut run_log = RunLog::default();
        for (second, phase) in
            [(2, Phase::Preparing), (3, Phase::Initializing), (5, Phase::Planning), (9, Phase::Applying)]
        {
            emit(&mut run_log, second, "", Some(Detail::Phase(phase.into())));
        }
        let millis = |end| run_log.phases(at(0), end).into_iter().map(|it| it.millis).collect::<Vec<_>>();
        assert_eq!(millis(None), [Some(2000), Some(3000), Some(4000), None]);
        assert_eq!(millis(Some(at(20)))[3], Some(11_000));
    }

    #[test]
    fn a_replacement_counts_twice_and_a_read_not_at_all() {
        let mut run_log = RunLog::default();
        for (address, action, step) in [
            ("a.b", "replace", Step::Planned),
            ("data.c.d", "read", Step::Completed),
            ("a.b", "delete", Step::Started),
            ("a.b", "delete", Step::Completed),
            ("a.b", "create", Step::Started),
            ("e.f", "update", Step::Started),
            ("a.b", "create", Step::Completed),
        ] {
            let resource =
                ResourceProgress { address: address.into(), action: action.into(), step: step.into() };
            emit(&mut run_log, 0, "", Some(Detail::Resource(resource)));
        }
        assert_eq!(run_log.progress(), Some(Progress { done: 2, failed: 0, in_flight: vec!["e.f".into()] }));
    }

    #[test]
    fn an_oversized_log_keeps_its_head_and_tail_and_reports_the_omission() {
        let mut run_log = RunLog::default();
        emit(&mut run_log, 0, &format!("first {}", "é".repeat(MAX_LINE_BYTES)), None);
        (0..5000).for_each(|_| emit(&mut run_log, 1, &"x".repeat(1000), None));
        emit(&mut run_log, 1, &"\n".repeat(1 << 20), None);
        assert!(
            run_log.log().ends_with("not heard from here on\n")
                && run_log.log().contains("rest of this message")
        );
        emit(&mut run_log, 2, "last", Some(Detail::Phase(Phase::Finished.into())));
        let log = run_log.log();
        assert!(log.len() < HEAD_BYTES + TAIL_BYTES + 100 && log.contains(" lines are left out here\n"));
        assert!(
            log.starts_with(&format!("{} first é", at(0))) && log.ends_with(&format!("{} ==> last\n", at(2)))
        );
    }
}
