//! What the controller keeps in memory from its watches and its runs.

pub mod objects;
pub mod providers;
pub mod schemas;
pub mod terraforms;
pub mod watch_cache;
pub mod watch_index;
