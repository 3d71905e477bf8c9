//! The log of one run: from its pod while that lasts, and else the copy that the controller keeps.

use anyhow::Result;
use belay_api::names::RUNNER_CONTAINER;
use belay_api::{LOG_KEY, log_name};
use futures::AsyncBufReadExt;
use jiff::{SignedDuration, Timestamp};
use kube::api::LogParams;

use crate::cluster::{CONFIG_MAP, Cluster, RUN, text};
use crate::exit::Exit;
use crate::output::{Tone, say};
use crate::request::{entry, unpack};

/// Between the controller's clock and the node's.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Copy, Default)]
pub struct Filter {
    pub tail: Option<usize>,
    pub since: Option<Timestamp>,
    pub timestamps: bool,
}

/// Remembers its place, so that it can be asked again, and change its source, without repeating a line.
pub struct Reader<'a> {
    cluster: &'a Cluster,
    run: &'a str,
    filter: Filter,
    /// The time of the last line from the pod, and that line.
    last: Option<(Timestamp, String)>,
    /// Whether a warm runner has gone on to its next run.
    is_past_the_end: bool,
}

impl<'a> Reader<'a> {
    pub fn new(cluster: &'a Cluster, run: &'a str, filter: Filter) -> Self {
        Self { cluster, run, filter, last: None, is_past_the_end: false }
    }

    pub fn has_begun(&self) -> bool {
        self.last.is_some()
    }

    /// Prints what is new. A pod that is not yet there, or no longer, has nothing.
    pub async fn read_pod(&mut self, follow: bool) -> Result<()> {
        let run = self.cluster.get(RUN, Some(&self.cluster.namespace), self.run).await.ok().flatten();
        let run = run.unwrap_or_default();
        let pod = Some(text(&run, "/status/pod")).filter(|pod| !pod.is_empty()).unwrap_or(self.run);
        let seen_until = self.last.as_ref().map(|(at, _)| *at);
        // In a warm runner's log the run must be found first, so the kubelet can be left only a rough cut.
        let must_search = pod != self.run && seen_until.is_none();
        let cuts_itself =
            must_search || (seen_until.is_none() && !text(&run, "/status/finishedAt").is_empty());
        let started_at = text(&run, "/status/startedAt").parse::<Timestamp>().ok();
        let (since, tail) = match (cuts_itself, seen_until) {
            (true, _) if !must_search => (None, None),
            (true, _) => (started_at.and_then(|at| at.checked_sub(CLOCK_SLACK).ok()), None),
            (false, None) => (self.filter.since, self.filter.tail),
            (false, seen) => (seen, None),
        };
        let params = LogParams {
            container: Some(RUNNER_CONTAINER.to_owned()),
            follow: follow && !cuts_itself,
            timestamps: true,
            // The API rounds it to a second, perhaps upwards.
            since_time: since.and_then(|at| Timestamp::from_second(at.as_second()).ok()),
            tail_lines: tail.and_then(|lines| lines.try_into().ok()),
            ..LogParams::default()
        };
        let mut stream = match self.cluster.log(&self.cluster.namespace, pod, &params).await {
            Ok(stream) => Box::pin(stream),
            Err(error) if Exit::of(&error) == Exit::Forbidden => return Err(error),
            Err(_) => return Ok(()),
        };
        let (mut bytes, mut found) = (Vec::new(), Vec::new());
        while !self.is_past_the_end
            && stream.read_until(b'\n', &mut bytes).await.is_ok()
            && bytes.ends_with(b"\n")
        {
            // Without a time, it is the kubelet's word that it has lost the container.
            if let Some((at, line)) = timed(&String::from_utf8_lossy(&bytes))
                && seen_until.is_none_or(|seen| at > seen)
            {
                let is_ours = begins_run(line).map(|suffix| self.run.ends_with(&suffix));
                if self.last.is_some() && is_ours == Some(false) {
                    self.is_past_the_end = true;
                } else if !must_search || self.last.is_some() || is_ours == Some(true) {
                    if cuts_itself {
                        found.push((at, line.to_owned()))
                    } else {
                        self.print(at, line)?
                    }
                    self.last = Some((at, line.to_owned()));
                }
            }
            bytes.clear();
        }
        let surplus = self.filter.tail.map_or(0, |tail| found.len().saturating_sub(tail));
        found.iter().skip(surplus).try_for_each(|(at, line)| self.print(*at, line))
    }

    /// Prints what the pod has not given, and returns whether there is a kept log.
    pub async fn read_kept(&self) -> Result<bool> {
        let kept = self.cluster.get(CONFIG_MAP, Some(&self.cluster.namespace), &log_name(self.run)).await?;
        let Some(packed) = kept.and_then(|kept| entry(CONFIG_MAP, &kept, LOG_KEY)) else { return Ok(false) };
        let log = String::from_utf8_lossy(&unpack(&packed)?).into_owned();
        let lines: Vec<_> = log.lines().filter_map(timed).collect();
        let start = match &self.last {
            Some((at, line)) => resume_after(&lines, *at, line),
            None => self.filter.tail.map_or(0, |tail| lines.len().saturating_sub(tail)),
        };
        lines.iter().skip(start).try_for_each(|(at, line)| self.print(*at, line)).map(|()| true)
    }

    fn print(&self, at: Timestamp, line: &str) -> Result<()> {
        if self.filter.since.is_some_and(|since| at < since) {
            return Ok(());
        }
        let tones = [
            ("==> ", Tone::Strong),
            ("Error: ", Tone::Bad),
            ("Warning: ", Tone::Warn),
            ("belay: ", Tone::Faint),
        ];
        let tone = tones
            .into_iter()
            .find(|(start, _)| line.starts_with(start))
            .map_or(Tone::Plain, |(_, tone)| tone);
        say!(
            Tone::Faint.on(if self.filter.timestamps { format!("{at:.3} ") } else { String::new() }),
            tone.on(line)
        )
    }
}

/// How the name of the run ends, if the line is a run's first.
fn begins_run(line: &str) -> Option<String> {
    let id = line
        .strip_prefix("==> Starting run ")
        .or_else(|| Some(line.split_once("\"message\":\"Starting run ")?.1))?;
    Some(id.chars().filter(char::is_ascii_alphanumeric).take(12).collect())
}

fn timed(line: &str) -> Option<(Timestamp, &str)> {
    let (time, text) = line.split_once(' ')?;
    Some((time.parse().ok()?, text.trim_end_matches(['\r', '\n'])))
}

/// The kubelet stamps a line a little later than the runner does, so the line itself marks the place where it can.
fn resume_after(lines: &[(Timestamp, &str)], at: Timestamp, line: &str) -> usize {
    let earlier = lines.iter().take_while(|(time, _)| *time <= at).count();
    lines.iter().take(earlier).rposition(|(_, text)| *text == line).map_or(earlier, |index| index + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kept_log_goes_on_where_the_pods_broke_off() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let lines = [(at(1), "a"), (at(2), "b"), (at(2), "c"), (at(9), "b")];
        assert_eq!([resume_after(&lines, at(3), "b"), resume_after(&lines, at(3), "not kept")], [2, 3]);
    }

    #[test]
    fn a_runs_first_line_is_known_in_both_formats() {
        for line in
            ["==> Starting run 0f8fad5b-d9cb-469f", r#"{"message":"Starting run 0f8fad5b-d9cb-469f"}"#]
        {
            assert_eq!(begins_run(line).unwrap(), "0f8fad5bd9cb");
        }
        assert_eq!(begins_run("a.b (local-exec): Starting run 1"), None);
    }

    #[test]
    fn only_lines_with_a_time_count() {
        assert_eq!(timed("2026-01-02T03:04:05.123456789Z  indented\r\n").unwrap().1, " indented");
        assert_eq!(timed("2026-01-02T03:04:05Z \n").unwrap().1, "");
        assert!(timed("unable to retrieve container logs").is_none());
    }
}
