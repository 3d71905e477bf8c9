//! Where the time of a plan goes in its providers, for `BELAY_PROFILE`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use tokio::sync::watch;

/// Of each provider: for its launches and each of its methods, how often and how long in all.
type Totals = BTreeMap<String, BTreeMap<String, (u32, Duration)>>;

#[derive(Clone, Default)]
pub struct Profile(watch::Sender<Totals>);

impl Profile {
    pub fn note(&self, provider: &str, step: &str, time: Duration) {
        self.0.send_modify(|totals| {
            let (count, sum) =
                totals.entry(provider.to_owned()).or_default().entry(step.to_owned()).or_default();
            (*count, *sum) = (*count + 1, *sum + time);
        });
    }

    /// One for each provider, with its slowest step first.
    pub fn lines(&self) -> Vec<String> {
        let line = |(provider, steps): (&String, &BTreeMap<_, _>)| {
            let mut steps: Vec<(&String, &(u32, Duration))> = steps.iter().collect();
            steps.sort_by_key(|(_, (_, sum))| std::cmp::Reverse(*sum));
            steps.iter().fold(format!("Profile of {provider}:"), |mut line, (step, (count, sum))| {
                let _ = write!(line, " {step} {:.2} s ({count}x);", sum.as_secs_f64());
                line
            })
        };
        self.0.borrow().iter().map(line).map(|line| line.trim_end_matches(';').to_owned()).collect()
    }
}
