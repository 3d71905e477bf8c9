//! The one wording of an event that the pod's log and the kept log share.

use crate::Event;
use crate::event::Detail;

impl Event {
    /// As the engine reads on a terminal, without the last line's end.
    pub fn shown(&self) -> String {
        match self.detail {
            Some(Detail::Phase(_)) => format!("\n==> {}", self.text),
            Some(Detail::Notice(_)) => format!("belay: {}", self.text),
            None if self.text.contains('\n') => format!("\n{}\n", self.text),
            Some(Detail::Resource(_)) | None => self.text.clone(),
        }
    }
}
