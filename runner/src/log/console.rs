//! What `kubectl logs` shows.

use std::pin::pin;

use belay_proto::event::Detail;
use belay_proto::{Event, Level, Phase};
use futures::StreamExt;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::Log;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    /// Like the engine's output on a terminal.
    Text,
    /// One JSON object a line.
    Json,
}

/// Prints events until the log is closed or stdout is closed.
pub async fn print(log: Log, format: Format) -> std::io::Result<()> {
    let mut stdout = tokio::io::stdout();
    let mut batches = pin!(log.follow(0).ready_chunks(256));
    let mut expected = 0;
    while let Some(batch) = batches.next().await {
        let mut output = String::new();
        for event in batch {
            // JSON lines show a gap by their numbers.
            if event.number > expected && matches!(format, Format::Text) {
                output +=
                    &format!("belay: {} lines were not read in time and are lost\n", event.number - expected);
            }
            expected = event.number + 1;
            output += &match format {
                Format::Text => event.shown(),
                Format::Json => json_line(&event),
            };
            output.push('\n');
        }
        stdout.write_all(output.as_bytes()).await?;
        stdout.flush().await?;
    }
    Ok(())
}

fn json_line(event: &Event) -> String {
    let level = match event.level() {
        Level::Unspecified | Level::Info => "info",
        Level::Warning => "warning",
        Level::Error => "error",
    };
    let (kind, detail) = match &event.detail {
        None => ("engine", None),
        Some(Detail::Notice(_)) => ("notice", None),
        Some(Detail::Phase(phase)) => (
            "phase",
            Some(json!({ "phase": word(Phase::try_from(*phase).unwrap_or_default().as_str_name()) })),
        ),
        Some(Detail::Resource(resource)) => {
            let step = word(resource.step().as_str_name());
            (
                "resource",
                Some(json!({ "address": resource.address, "action": resource.action, "step": step })),
            )
        }
    };
    let time = jiff::Timestamp::from_millisecond(event.unix_millis).ok();
    json!({ "number": event.number, "time": time, "level": level, "type": kind, "message": event.text, "detail": detail })
        .to_string()
}

/// `PHASE_AWAITING_APPLY` becomes `awaiting_apply`.
fn word(enum_value: &str) -> String {
    enum_value.split_once('_').map_or(enum_value, |(_, word)| word).to_ascii_lowercase()
}
