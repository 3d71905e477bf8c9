//! The table of results, in Markdown.

use std::fmt;

/// Seconds, one for each round.
#[derive(Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn median(&self) -> f64 {
        let sorted = self.sorted();
        (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
    }

    fn sorted(&self) -> Vec<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<T: IntoIterator<Item = f64>>(seconds: T) -> Self {
        Self(seconds.into_iter().collect())
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.sorted().as_slice() {
            [least, .., most] => write!(f, "{:.2} s ({least:.2} to {most:.2})", self.median()),
            _ => write!(f, "{:.2} s", self.median()),
        }
    }
}

#[derive(Default)]
pub struct Report(Vec<String>);

impl Report {
    pub fn compare(&mut self, measure: &str, ours: &Samples, baseline: &Samples, most: Option<f64>) {
        let ratio = ours.median() / baseline.median();
        let target = most.map(|most| against_target(ratio, most, ""));
        self.row([
            measure,
            &ours.to_string(),
            &baseline.to_string(),
            &format!("{ratio:.2}"),
            &target.unwrap_or_default(),
        ]);
    }

    pub fn amount(&mut self, measure: &str, amount: f64, unit: &str, most: Option<f64>) {
        let target = most.map(|most| against_target(amount, most, unit)).unwrap_or_default();
        self.row([measure, &format!("{}{unit}", (amount * 100.0).round() / 100.0), "", "", &target]);
    }

    pub fn time(&mut self, measure: &str, time: &Samples) {
        self.row([measure, &time.to_string(), "", "", ""]);
    }

    fn row(&mut self, cells: [&str; 5]) {
        let row = format!("| {} |", cells.join(" | "));
        println!("{row}");
        self.0.push(row);
    }
}

fn against_target(found: f64, most: f64, unit: &str) -> String {
    format!("{most}{unit}: {}", if found <= most { "met" } else { "**missed**" })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "| Measure | Belay | Baseline | Ratio | At most |\n|---|---|---|---|---|\n{}",
            self.0.join("\n")
        )
    }
}
