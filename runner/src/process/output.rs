//! Reads a command's output line by line.
//!
//! The engine writes each line by itself, and waking up costs more than handling a line. So a flood is read in batches.

use std::time::Duration;

use futures::stream::{self, Stream};
use nix::fcntl::{FcntlArg, fcntl};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::time::timeout;

/// A longer line is passed on in pieces, so that a command cannot make the runner buffer without bound.
const MAX_LINE_BYTES: u64 = 32 << 20;
const BUFFER_BYTES: usize = 64 << 10;
/// Output past this size is a flood.
const FLOOD_BYTES: usize = 2 << 20;
const BATCH_INTERVAL: Duration = Duration::from_millis(40);
/// Enough for the command not to block between two batches.
const FLOODED_PIPE_BYTES: i32 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pipe {
    Stdout,
    Stderr,
}

struct Reader {
    source: BufReader<pipe::Receiver>,
    is_needed: watch::Receiver<()>,
    /// Since a line was last needed.
    total_bytes: usize,
    /// Since the buffer was last empty.
    recent_bytes: usize,
    /// Unknown before a flood. False if the pipe cannot be enlarged.
    may_batch: Option<bool>,
}

/// A change of `is_needed` ends a flood: someone waits for a line, and may soon wait for more.
pub fn lines(
    pipe: Pipe,
    source: pipe::Receiver,
    is_needed: watch::Receiver<()>,
) -> impl Stream<Item = (Pipe, String)> {
    let source = BufReader::with_capacity(BUFFER_BYTES, source);
    let reader = Reader { source, is_needed, total_bytes: 0, recent_bytes: 0, may_batch: None };
    stream::unfold(reader, move |mut reader| async move {
        if reader.should_wait() && timeout(BATCH_INTERVAL, reader.is_needed.changed()).await.is_ok() {
            reader.total_bytes = 0;
        }
        Some(((pipe, reader.line().await?), reader))
    })
}

impl Reader {
    /// Only after reads that did not fill the buffer, and so have emptied the pipe.
    fn should_wait(&mut self) -> bool {
        let has_caught_up =
            self.source.buffer().is_empty() && std::mem::take(&mut self.recent_bytes) < BUFFER_BYTES;
        let enlarge = || fcntl(self.source.get_ref(), FcntlArg::F_SETPIPE_SZ(FLOODED_PIPE_BYTES)).is_ok();
        has_caught_up && self.total_bytes > FLOOD_BYTES && *self.may_batch.get_or_insert_with(enlarge)
    }

    async fn line(&mut self) -> Option<String> {
        let mut line = Vec::new();
        let length = (&mut self.source).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await.ok()?;
        self.total_bytes += length;
        self.recent_bytes += length;
        let lossy =
            |error: std::string::FromUtf8Error| String::from_utf8_lossy(error.as_bytes()).into_owned();
        (length > 0).then(|| String::from_utf8(line).unwrap_or_else(lossy))
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::StreamExt;
    use tokio::io::AsyncWriteExt;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_flood_is_read_in_batches_and_only_until_a_line_is_needed() {
        let (mut sender, receiver) = pipe::pipe().unwrap();
        let needed = watch::Sender::new(());
        let mut lines = pin!(lines(Pipe::Stdout, receiver, needed.subscribe()));
        let mut delay_of = async |line: &str, is_needed: bool| {
            let began = Instant::now();
            let write = async {
                sender.write_all(line.as_bytes()).await.unwrap();
                is_needed.then(|| needed.send_replace(()));
            };
            assert_eq!(tokio::join!(biased; lines.next(), write).0.unwrap().1, line);
            began.elapsed()
        };
        for line in ["a\n", "b\n", &("x".repeat(FLOOD_BYTES) + "\n"), "c\n"] {
            assert_eq!(delay_of(line, false).await, Duration::ZERO);
        }
        assert_eq!(delay_of("d\n", false).await, BATCH_INTERVAL);
        assert_eq!([delay_of("e\n", true).await, delay_of("f\n", false).await], [Duration::ZERO; 2]);
    }
}
