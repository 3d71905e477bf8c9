//! The text of an event, shared by the pod's log and the stored log.

use crate::Event;
use crate::event::Detail;

impl Event {
    /// Formats the event like the engine's output on a terminal, without a final newline.
    pub fn shown(&self) -> String {
        match self.detail {
            Some(Detail::Phase(_)) => format!("\n==> {}", self.text),
            Some(Detail::Notice(_)) => format!("belay: {}", self.text),
            None if self.text.contains('\n') => format!("\n{}\n", self.text),
            Some(Detail::Resource(_)) | None => self.text.clone(),
        }
    }
}
