//! Backends on moto and PostgreSQL. Both servers are slow to start, so the tests share them under unique names.

use std::process::Command;

use belay_proto::OwnBackend;
use belay_test_support::moto::Moto;
pub use belay_test_support::moto::{Locking, S3};
use belay_test_support::{Server, unique_name};
use tokio::sync::OnceCell;

use super::job::user_backend;

const NOBODY: u32 = 65534;

/// A backend with its own database.
pub async fn postgres() -> OwnBackend {
    static SERVER: OnceCell<Server> = OnceCell::const_new();
    let script = "initdb --no-sync --no-locale -A trust -U postgres data && exec postgres -D data -F -h '' -p 5432 -k \"$0\"";
    // PostgreSQL refuses to run as root. Under root, then, the tools must lie where any user can read them.
    let user = nix::unistd::geteuid().is_root().then_some(NOBODY);
    let server = SERVER.get_or_init(|| Server::start(script, "ready to accept connections", user)).await;
    // Advisory locks span a database, so tests that shared one would wait for each other.
    let socket = server.dir.to_str().unwrap();
    let database = unique_name();
    let created =
        Command::new("createdb").args(["-h", socket, "-p", "5432", "-U", "postgres", &database]).status();
    assert!(created.unwrap().success());
    user_backend(
        "pg",
        &[("conn_str", &format!("host={socket} user=postgres dbname={database} sslmode=disable"))],
    )
}

/// A new bucket and DynamoDB table.
pub async fn new_bucket() -> S3 {
    S3::create(Moto::shared().await.address())
}

/// A backend for the key `state` in that bucket.
pub fn s3_backend(s3: &S3, locking: Locking) -> OwnBackend {
    let settings = s3.settings("state", locking);
    let settings: Vec<_> = settings.iter().map(|(key, value)| (*key, value.as_str())).collect();
    user_backend("s3", &settings)
}
