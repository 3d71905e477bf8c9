//! Gives the same checkout, environment, variables and state to a bare engine, to the runner and to `once`, on both
//! engines. Each row requires the same planned actions and the same values in the new state, or a refusal that names
//! its cause. A row is a test, so `cargo test --test comparison NAME` runs one.
#![cfg(test)]

#[allow(dead_code, reason = "shared with the tests of the runner's service")]
#[path = "../runner/support/mod.rs"]
mod support;

macro_rules! rows {
    ($($name:ident: $row:expr;)*) => {$(
        #[tokio::test]
        async fn $name() {
            crate::check::check(&$row).await;
        }
    )*};
}

mod check;
mod code;
mod environment;
mod row;
mod sides;
mod stray_files;
mod variables;
