//! moto, a mock of AWS, and an S3 backend on it.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{Server, unique_name};

/// The backend's secret key. Tests search logs and objects for it.
pub const SECRET_KEY: &str = "canary-aws-secret-key";

/// A moto server, which stops when it is dropped.
pub struct Moto(Server);

impl Moto {
    /// Listens on a free port of `host`.
    pub async fn start(host: &str) -> Self {
        let script = format!("exec '{}/../harness/moto.sh' -H '{host}' -p 0", env!("CARGO_MANIFEST_DIR"));
        Self(Server::start(&script, "Running on http://", None).await)
    }

    /// One server on loopback for all tests of this process, because moto is slow to start.
    pub async fn shared() -> &'static Self {
        static SERVER: OnceCell<Moto> = OnceCell::const_new();
        SERVER.get_or_init(|| Self::start("127.0.0.1")).await
    }

    /// The host and port.
    pub fn address(&self) -> &str {
        &self.0.ready_line
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Locking {
    DynamoDb,
    LockFile,
    Both,
}

/// A bucket, and a DynamoDB table of the same name for locks. Its requests block the calling thread.
#[derive(Clone)]
pub struct S3 {
    address: String,
    pub name: String,
}

impl S3 {
    /// Creates the bucket and the table under a new name, on the moto server at `address`.
    pub fn create(address: &str) -> Self {
        let s3 = Self { address: address.to_owned(), name: unique_name() };
        s3.request("s3", &format!("PUT /{}", s3.name), "", "").unwrap();
        let table = json!({
            "BillingMode": "PAY_PER_REQUEST",
            "KeySchema": [{"AttributeName": "LockID", "KeyType": "HASH"}],
            "AttributeDefinitions": [{"AttributeName": "LockID", "AttributeType": "S"}],
        });
        s3.dynamodb("CreateTable", table);
        s3
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The settings of the `s3` backend for the state at `key`, as `-backend-config` takes them.
    pub fn settings(&self, key: &str, locking: Locking) -> Vec<(&'static str, String)> {
        let endpoints = format!("{{ s3 = {0:?}, dynamodb = {0:?}, sts = {0:?}, iam = {0:?} }}", self.url());
        let mut settings = vec![
            ("bucket", self.name.as_str()),
            ("key", key),
            ("region", "us-east-1"),
            ("access_key", "testing"),
            ("secret_key", SECRET_KEY),
            ("endpoints", &endpoints),
            ("use_path_style", "true"),
            ("skip_credentials_validation", "true"),
            ("skip_requesting_account_id", "true"),
            ("skip_metadata_api_check", "true"),
        ];
        if locking != Locking::LockFile {
            settings.push(("dynamodb_table", &self.name));
        }
        if locking != Locking::DynamoDb {
            settings.push(("use_lockfile", "true"));
        }
        settings.into_iter().map(|(name, value)| (name, value.to_owned())).collect()
    }

    /// The content of an object, or `None` if there is no such object.
    pub fn get(&self, key: &str) -> Option<String> {
        match self.request("s3", &format!("GET /{}/{key}", self.name), "", "") {
            Ok(content) => Some(content),
            Err(response) if status_code(&response) == "404" => None,
            Err(response) => panic!("{response}"),
        }
    }

    pub fn put(&self, key: &str, content: &str) {
        let headers = "Content-Type: application/json\r\n";
        self.request("s3", &format!("PUT /{}/{key}", self.name), headers, content).unwrap();
    }

    pub fn delete(&self, key: &str) {
        self.request("s3", &format!("DELETE /{}/{key}", self.name), "", "").unwrap();
    }

    /// The JSON that describes the lock on the state at `key`, from the table or the lock file.
    pub fn lock_info(&self, key: &str) -> Option<String> {
        let row = self.dynamodb("GetItem", json!({"Key": {"LockID": {"S": format!("{}/{key}", self.name)}}}));
        match row["Item"]["Info"]["S"].as_str() {
            Some(info) => Some(info.to_owned()),
            None => self.get(&format!("{key}.tflock")),
        }
    }

    pub fn lock_id(&self, key: &str) -> Option<String> {
        let info: Value = serde_json::from_str(&self.lock_info(key)?).unwrap();
        Some(info["ID"].as_str().unwrap().to_owned())
    }

    /// The checksum that the backend stores in the table for the state at `key`.
    pub fn digest(&self, key: &str) -> Option<String> {
        let row = self.dynamodb("GetItem", json!({"Key": {"LockID": self.digest_id(key)}}));
        row["Item"]["Digest"]["S"].as_str().map(str::to_owned)
    }

    pub fn set_digest(&self, key: &str, digest: &str) {
        self.dynamodb("PutItem", json!({"Item": {"LockID": self.digest_id(key), "Digest": {"S": digest}}}));
    }

    fn digest_id(&self, key: &str) -> Value {
        json!({"S": format!("{}/{key}-md5", self.name)})
    }

    /// Calls a DynamoDB action on the table.
    pub fn dynamodb(&self, action: &str, mut body: Value) -> Value {
        body["TableName"] = self.name.as_str().into();
        let headers = format!(
            "X-Amz-Target: DynamoDB_20120810.{action}\r\nContent-Type: application/x-amz-json-1.0\r\n"
        );
        let response = self.request("dynamodb", "POST /", &headers, &body.to_string()).unwrap();
        serde_json::from_str(&response).unwrap()
    }

    /// Returns the body of a successful response, or else the whole response as the error.
    /// moto picks the service by the scope of the signature, and does not verify the signature.
    fn request(&self, service: &str, line: &str, headers: &str, body: &str) -> Result<String, String> {
        let mut connection = TcpStream::connect(&self.address).unwrap();
        connection.set_read_timeout(Some(crate::Poller::LOCAL.timeout)).unwrap();
        let request = format!(
            "{line} HTTP/1.0\r\nHost: {}\r\nContent-Length: {}\r\n{headers}Authorization: AWS4-HMAC-SHA256 \
             Credential=testing/20260101/us-east-1/{service}/aws4_request, SignedHeaders=host, Signature=0\r\n\r\n{body}",
            self.address,
            body.len()
        );
        connection.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        connection.read_to_string(&mut response).unwrap();
        if !status_code(&response).starts_with('2') {
            return Err(response);
        }
        Ok(response.split_once("\r\n\r\n").unwrap().1.to_owned())
    }
}

fn status_code(response: &str) -> &str {
    response.split(' ').nth(1).unwrap_or_default()
}

/// The blocks that point the AWS provider of `make aws-provider` at `url`.
pub fn aws_provider(url: &str, region: &str) -> String {
    format!(
        r#"terraform {{
             required_providers {{
               aws = {{ source = "belay.test/hashicorp/aws" }}
             }}
           }}
           provider "aws" {{
             region                      = "{region}"
             access_key                  = "test"
             secret_key                  = "test"
             skip_credentials_validation = true
             skip_metadata_api_check     = true
             skip_requesting_account_id  = true
             endpoints {{
               ec2 = "{url}"
               iam = "{url}"
               sts = "{url}"
             }}
           }}"#
    )
}
