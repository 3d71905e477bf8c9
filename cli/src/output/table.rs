//! Aligned columns. An empty cell is printed as `-`, so that `awk` can count the fields.

use anyhow::Result;

use super::{Span, to_stdout};

const GAP: usize = 3;

#[derive(Default)]
pub struct Table {
    widths: Vec<usize>,
}

impl Table {
    pub fn print(headings: &[&str], rows: impl IntoIterator<Item = Vec<Span>>) -> Result<()> {
        Self::default().begin(headings, rows)
    }

    /// Sets minimum widths, to leave room for rows that are added later.
    pub fn with_widths(widths: impl IntoIterator<Item = usize>) -> Self {
        Self { widths: widths.into_iter().collect() }
    }

    pub fn begin(&mut self, headings: &[&str], rows: impl IntoIterator<Item = Vec<Span>>) -> Result<()> {
        self.add([headings.iter().map(Span::from).collect()].into_iter().chain(rows).collect())
    }

    /// Columns only grow, so later rows stay aligned unless they are wider.
    pub fn add(&mut self, rows: Vec<Vec<Span>>) -> Result<()> {
        self.lay_out(rows).iter().try_for_each(|line| to_stdout(line))
    }

    fn lay_out(&mut self, mut rows: Vec<Vec<Span>>) -> Vec<Vec<Span>> {
        for row in &mut rows {
            self.widths.resize(self.widths.len().max(row.len()), 0);
            for (cell, width) in row.iter_mut().zip(&mut self.widths) {
                cell.text =
                    if cell.text.is_empty() { "-".to_owned() } else { cell.text.replace(['\n', '\t'], " ") };
                *width = cell.text.chars().count().max(*width);
            }
        }
        for row in &mut rows {
            for (cell, width) in row.iter_mut().zip(&self.widths).rev().skip(1) {
                cell.text += &" ".repeat(width + GAP - cell.text.chars().count());
            }
        }
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::render;

    #[test]
    fn cells_line_up_and_cannot_forge_a_row() {
        let rows = [["é", "", "x\ny"], ["long", "b", "c"]].map(|row| row.map(Span::from).to_vec());
        let lines: Vec<_> =
            Table::default().lay_out(rows.into()).iter().map(|line| render(line, false)).collect();
        assert_eq!(lines, ["é      -   x y", "long   b   c"]);
    }
}
