//! What the controller keeps in memory from its watches.

pub mod objects;
pub mod terraforms;
pub mod watch_cache;
pub mod watch_index;
