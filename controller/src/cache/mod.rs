//! What the controller keeps in memory from its watches.

pub mod terraforms;
pub mod watch_index;
