//! moto and PostgreSQL. Each is slow to start, so the tests share one, under names of their own.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use belay_proto::OwnBackend;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::eventually;
use super::job::own_backend;

const NOBODY: u32 = 65534;

struct Server {
    dir: PathBuf,
    /// What followed the words that said it was ready, on the same line.
    greeting: String,
    _shell: Child,
}

impl Server {
    /// A static is never dropped, so a shell ends the server when this process closes the shell's input.
    async fn start(script: &str, ready: &str, user: Option<u32>) -> Self {
        let dir = tempfile::tempdir().unwrap().keep();
        let log = File::create(dir.join("log")).unwrap();
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("({script}) & read -r _; kill $!; wait; rm -r \"$0\"")).arg(&dir);
        shell
            .current_dir(&dir)
            .stdin(Stdio::piped())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .process_group(0);
        if let Some(user) = user {
            std::os::unix::fs::chown(&dir, Some(user), Some(user)).unwrap();
            shell.uid(user).gid(user);
        }
        let _shell = shell.spawn().unwrap();
        let greeting = eventually(&format!("{ready:?} in {}/log", dir.display()), async || {
            let log = fs::read_to_string(dir.join("log")).unwrap();
            assert!(!["not found", "Permission denied"].iter().any(|words| log.contains(words)), "{log}");
            Some(log.split_once(ready)?.1.split_once('\n')?.0.to_owned())
        })
        .await;
        Self { greeting, dir, _shell }
    }
}

fn unique_name() -> String {
    format!("t{}", uuid::Uuid::new_v4().simple())
}

/// A database of its own.
pub async fn postgres() -> OwnBackend {
    static SERVER: OnceCell<Server> = OnceCell::const_new();
    let script = "initdb --no-sync --no-locale -A trust -U postgres data && exec postgres -D data -F -h '' -p 5432 -k \"$0\"";
    // PostgreSQL refuses to run as root. Under root, then, the tools must lie where any user can read them.
    let user = nix::unistd::geteuid().is_root().then_some(NOBODY);
    let server = SERVER.get_or_init(|| Server::start(script, "ready to accept connections", user)).await;
    // Advisory locks span a database, so tests that shared one would wait for each other.
    let (socket, database) = (server.dir.to_str().unwrap(), unique_name());
    let created =
        Command::new("createdb").args(["-h", socket, "-p", "5432", "-U", "postgres", &database]).status();
    assert!(created.unwrap().success());
    own_backend(
        "pg",
        &[("conn_str", &format!("host={socket} user=postgres dbname={database} sslmode=disable"))],
    )
}

/// Its host and port.
pub async fn moto() -> String {
    static SERVER: OnceCell<Server> = OnceCell::const_new();
    let script =
        concat!("exec '", env!("CARGO_MANIFEST_DIR"), "/../tests/harness/moto.sh' -H 127.0.0.1 -p 0");
    let start = || Server::start(script, "Running on http://", None);
    SERVER.get_or_init(start).await.greeting.clone()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Locking {
    DynamoDb,
    Lockfile,
    Both,
}

/// A bucket, and a DynamoDB table of the same name.
pub struct S3 {
    address: String,
    pub name: String,
}

impl S3 {
    pub async fn create() -> Self {
        let s3 = Self { address: moto().await, name: unique_name() };
        s3.request("s3", &format!("PUT /{}", s3.name), "", "").unwrap();
        s3.dynamodb(
            "CreateTable",
            json!({ "BillingMode": "PAY_PER_REQUEST", "KeySchema": [{ "AttributeName": "LockID", "KeyType": "HASH" }],
                    "AttributeDefinitions": [{ "AttributeName": "LockID", "AttributeType": "S" }] }),
        );
        s3
    }

    pub fn config(&self, locking: Locking) -> OwnBackend {
        let endpoints = ["s3", "dynamodb", "sts", "iam"]
            .map(|service| format!("{service} = \"http://{}\"", self.address));
        let endpoints = format!("{{ {} }}", endpoints.join(", "));
        let mut settings = vec![("bucket", self.name.as_str()), ("key", "state"), ("region", "us-east-1")];
        settings.extend([("access_key", "test"), ("secret_key", "test"), ("endpoints", &endpoints)]);
        let flags = [
            "use_path_style",
            "skip_credentials_validation",
            "skip_requesting_account_id",
            "skip_metadata_api_check",
        ];
        settings.extend(flags.map(|flag| (flag, "true")));
        settings.extend((locking != Locking::Lockfile).then_some(("dynamodb_table", self.name.as_str())));
        settings.extend((locking != Locking::DynamoDb).then_some(("use_lockfile", "true")));
        own_backend("s3", &settings)
    }

    /// The id of the lock on the state at `key`, of either kind.
    pub fn lock_id(&self, key: &str) -> Option<String> {
        let row =
            self.dynamodb("GetItem", json!({ "Key": { "LockID": { "S": format!("{}/{key}", self.name) } } }));
        let info = row["Item"]["Info"]["S"].as_str().map(str::to_owned);
        let info = info.or_else(|| self.object("GET", &format!("{key}.tflock")).ok())?;
        Some(serde_json::from_str::<Value>(&info).unwrap()["ID"].as_str().unwrap().to_owned())
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn digest(&self, key: &str) -> Option<String> {
        let row = self.dynamodb("GetItem", json!({ "Key": { "LockID": self.digest_id(key) } }));
        row["Item"]["Digest"]["S"].as_str().map(str::to_owned)
    }

    pub fn set_digest(&self, key: &str, digest: &str) {
        self.dynamodb(
            "PutItem",
            json!({ "Item": { "LockID": self.digest_id(key), "Digest": { "S": digest } } }),
        );
    }

    fn digest_id(&self, key: &str) -> Value {
        json!({ "S": format!("{}/{key}-md5", self.name) })
    }

    pub fn object(&self, method: &str, key: &str) -> Result<String, String> {
        self.request("s3", &format!("{method} /{}/{key}", self.name), "", "")
    }

    pub fn dynamodb(&self, action: &str, mut body: Value) -> Value {
        body["TableName"] = self.name.as_str().into();
        let headers = format!(
            "X-Amz-Target: DynamoDB_20120810.{action}\r\nContent-Type: application/x-amz-json-1.0\r\n"
        );
        serde_json::from_str(&self.request("dynamodb", "POST /", &headers, &body.to_string()).unwrap())
            .unwrap()
    }

    /// moto picks the service by the signature's scope, and checks nothing else of it.
    fn request(&self, service: &str, line: &str, headers: &str, body: &str) -> Result<String, String> {
        let mut connection = TcpStream::connect(&self.address).unwrap();
        let request = format!(
            "{line} HTTP/1.0\r\nHost: {}\r\nContent-Length: {}\r\n{headers}Authorization: AWS4-HMAC-SHA256 \
             Credential=test/20260101/us-east-1/{service}/aws4_request, SignedHeaders=host, Signature=0\r\n\r\n{body}",
            self.address,
            body.len()
        );
        connection.write_all(request.as_bytes()).unwrap();
        let mut reply = String::new();
        connection.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        if head.split(' ').nth(1).unwrap().starts_with('2') { Ok(body.to_owned()) } else { Err(reply) }
    }
}
