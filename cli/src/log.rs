//! Reads the log of one run, from its pod or from the copy that the controller stores.

use anyhow::Result;
use belay_api::names::RUNNER_CONTAINER;
use belay_api::{LOG_KEY, log_name};
use futures::{AsyncBufRead, AsyncBufReadExt};
use jiff::{SignedDuration, Timestamp};
use kube::api::LogParams;

use crate::cluster::{CONFIG_MAP, Cluster, RUN, text};
use crate::exit::Exit;
use crate::output::{Style, err, out};
use crate::request::{entry, unpack};

/// The clock skew to allow between the controller and the node.
const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Copy, Default)]
pub struct Filter {
    pub tail: Option<usize>,
    pub since: Option<Timestamp>,
    pub timestamps: bool,
}

/// Remembers its position, so that it can read again, or switch to the stored log, without repeating a line.
pub struct Reader<'a> {
    cluster: &'a Cluster,
    run: &'a str,
    filter: Filter,
    /// The time of the last line from the pod, and that line.
    last: Option<(Timestamp, String)>,
    /// Whether a warm runner has moved on to its next run.
    is_past_the_end: bool,
}

impl<'a> Reader<'a> {
    pub fn new(cluster: &'a Cluster, run: &'a str, filter: Filter) -> Self {
        Self { cluster, run, filter, last: None, is_past_the_end: false }
    }

    pub fn has_begun(&self) -> bool {
        self.last.is_some()
    }

    /// Prints the pod's new lines. Prints nothing if the pod has not started or is deleted.
    pub async fn read_pod(&mut self, follow: bool) -> Result<()> {
        let run = self.cluster.get(RUN, Some(&self.cluster.namespace), self.run).await.ok().flatten();
        let run = run.unwrap_or_default();
        let pod = Some(text(&run, "/status/pod")).filter(|pod| !pod.is_empty()).unwrap_or(self.run);
        let seen_until = self.last.as_ref().map(|(at, _)| *at);
        // A warm runner's log holds several runs. This run's first line must be found before any filter applies,
        // so the kubelet cannot do the filtering.
        let must_search = pod != self.run && seen_until.is_none();
        let filters_locally =
            must_search || (seen_until.is_none() && !text(&run, "/status/finishedAt").is_empty());
        let started_at = text(&run, "/status/startedAt").parse::<Timestamp>().ok();
        let since = if must_search {
            started_at.and_then(|at| at.checked_sub(MAX_CLOCK_SKEW).ok())
        } else if filters_locally {
            None
        } else {
            seen_until.or(self.filter.since)
        };
        let tail = if filters_locally || seen_until.is_some() { None } else { self.filter.tail };
        let params = LogParams {
            container: Some(RUNNER_CONTAINER.to_owned()),
            follow: follow && !filters_locally,
            timestamps: true,
            // Rounded down here, because the API could round it up to the next second.
            since_time: since.and_then(|at| Timestamp::from_second(at.as_second()).ok()),
            tail_lines: tail.and_then(|lines| lines.try_into().ok()),
            ..LogParams::default()
        };
        let mut stream = match self.cluster.log(&self.cluster.namespace, pod, &params).await {
            Ok(stream) => Box::pin(stream),
            Err(error) if Exit::of(&error) == Exit::Forbidden => return Err(error),
            Err(_) => return Ok(()),
        };
        let mut bytes = Vec::new();
        let mut found = Vec::new();
        while !self.is_past_the_end && self.read_line(&mut stream, &mut bytes, params.follow).await {
            // A line without a timestamp is the kubelet's own message that the container is gone.
            if let Some((at, line)) = timed(&String::from_utf8_lossy(&bytes))
                && seen_until.is_none_or(|seen| at > seen)
            {
                let is_this_run = begins_run(line).map(|suffix| self.run.ends_with(&suffix));
                if self.last.is_some() && is_this_run == Some(false) {
                    self.is_past_the_end = true;
                } else if !must_search || self.last.is_some() || is_this_run == Some(true) {
                    if filters_locally {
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

    /// Appends one line to `line`, and returns false at the end of the stream. Only a followed log may stay silent
    /// for longer than `--request-timeout`.
    async fn read_line(
        &self,
        stream: &mut (impl AsyncBufRead + Unpin),
        line: &mut Vec<u8>,
        is_followed: bool,
    ) -> bool {
        let read = stream.read_until(b'\n', line);
        let result = if is_followed { Ok(read.await) } else { self.cluster.with_timeout(read).await };
        match result {
            Ok(read) => read.is_ok() && line.ends_with(b"\n"),
            Err(error) => {
                err!(Style::Warn.on("warning: "), format!("the log may be incomplete: {error}"));
                false
            }
        }
    }

    /// Prints the lines of the stored log that were not read from the pod. Returns false if no log is stored.
    pub async fn read_stored(&self) -> Result<bool> {
        let stored = self.cluster.get(CONFIG_MAP, Some(&self.cluster.namespace), &log_name(self.run)).await?;
        let Some(packed) = stored.and_then(|stored| entry(CONFIG_MAP, &stored, LOG_KEY)) else {
            return Ok(false);
        };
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
        let styles = [
            ("==> ", Style::Strong),
            ("Error: ", Style::Bad),
            ("Warning: ", Style::Warn),
            ("belay: ", Style::Faint),
        ];
        let style = styles
            .into_iter()
            .find(|(start, _)| line.starts_with(start))
            .map_or(Style::Plain, |(_, style)| style);
        out!(
            Style::Faint.on(if self.filter.timestamps { format!("{at:.3} ") } else { String::new() }),
            style.on(line)
        )
    }
}

/// If this is the first line of a run, returns the suffix of that run's name.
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

/// The index in the stored log after the last line that was read from the pod. The kubelet's timestamp is a little
/// later than the runner's, so the line's text decides if it can be found, and the time otherwise.
fn resume_after(lines: &[(Timestamp, &str)], at: Timestamp, line: &str) -> usize {
    let earlier = lines.iter().take_while(|(time, _)| *time <= at).count();
    lines.iter().take(earlier).rposition(|(_, text)| *text == line).map_or(earlier, |index| index + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_log_resumes_after_the_last_line_from_the_pod() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let lines = [(at(1), "a"), (at(2), "b"), (at(2), "c"), (at(9), "b")];
        assert_eq!([resume_after(&lines, at(3), "b"), resume_after(&lines, at(3), "not stored")], [2, 3]);
    }

    #[test]
    fn a_runs_first_line_is_recognised_in_text_and_in_json() {
        for line in
            ["==> Starting run 0f8fad5b-d9cb-469f", r#"{"message":"Starting run 0f8fad5b-d9cb-469f"}"#]
        {
            assert_eq!(begins_run(line).unwrap(), "0f8fad5bd9cb");
        }
        assert_eq!(begins_run("a.b (local-exec): Starting run 1"), None);
    }

    #[test]
    fn a_line_without_a_timestamp_is_ignored() {
        assert_eq!(timed("2026-01-02T03:04:05.123456789Z  indented\r\n").unwrap().1, " indented");
        assert_eq!(timed("2026-01-02T03:04:05Z \n").unwrap().1, "");
        assert!(timed("unable to retrieve container logs").is_none());
    }
}
