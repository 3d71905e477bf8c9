//! The progress bar on the terminal's last line. It is cleared before anything else is printed.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Span, Style, can_move_cursor, has_colour, render};

const CELLS: i64 = 24;
const CLEAR: &str = "\r\x1b[K";

static IS_SHOWN: AtomicBool = AtomicBool::new(false);

pub fn show(spans: &[Span]) {
    if can_move_cursor(&io::stderr()) {
        let line = render(spans, has_colour(&io::stderr())).replace(['\n', '\t'], " ");
        // Line wrapping is turned off, because only one line can be cleared later.
        let _ = io::stderr().write_all(format!("{CLEAR}\x1b[?7l{line}\x1b[?7h").as_bytes());
        IS_SHOWN.store(true, Ordering::Relaxed);
    }
}

pub fn hide() {
    if IS_SHOWN.swap(false, Ordering::Relaxed) {
        let _ = io::stderr().write_all(CLEAR.as_bytes());
    }
}

pub fn gauge(done: i64, total: i64) -> [Span; 3] {
    let total = total.max(done).max(1);
    let full = (done.max(0).saturating_mul(CELLS) / total).min(CELLS);
    let cells = |cell: &str, count: i64| cell.repeat(count.try_into().unwrap_or_default());
    [
        Style::Good.on(cells("█", full)),
        Style::Faint.on(cells("░", CELLS - full)),
        format!(" {done}/{total} ").into(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gauge_keeps_its_width_whatever_the_counts() {
        for (done, total, full) in [(0, 0, 0), (1, 2, 12), (5, 2, 24), (-1, 3, 0)] {
            let drawn = render(&gauge(done, total), false);
            assert_eq!((drawn.matches('█').count(), drawn.matches('░').count()), (full, 24 - full));
        }
    }
}
