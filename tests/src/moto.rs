//! S3 and DynamoDB, played by moto.

use std::process::Stdio;

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::process::{Child, Command};

use crate::{api, until};

const BUCKET: &str = "belay-bucket";
const TABLE: &str = "locks";
pub const SECRET_KEY: &str = "canary-aws-secret-key";

#[derive(Clone, Copy, Debug)]
pub enum Locking {
    DynamoDb,
    LockFile,
}

pub struct Moto {
    pub url: String,
    http: reqwest::Client,
    _server: Child,
    _log: NamedTempFile,
}

impl Moto {
    pub async fn start() -> Self {
        let log = NamedTempFile::new().unwrap();
        let mut server = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/harness/moto.sh"));
        server
            .args(["--host", &crate::host(), "--port", "0"])
            .stdout(Stdio::null())
            .stderr(log.reopen().unwrap());
        let server = server.kill_on_drop(true).spawn().unwrap();
        let url = until("moto to listen", async || {
            let log = std::fs::read_to_string(log.path()).unwrap();
            Some(log.split_once("Running on ")?.1.split_once('\n')?.0.trim().to_owned())
        })
        .await;
        let http = reqwest::Client::builder().tls_certs_only([]).no_proxy().build().unwrap();
        let moto = Self { url, http, _server: server, _log: log };
        moto.request(reqwest::Method::PUT, "s3", BUCKET).send().await.unwrap().error_for_status().unwrap();
        let table = json!({
            "TableName": TABLE, "BillingMode": "PAY_PER_REQUEST",
            "KeySchema": [{"AttributeName": "LockID", "KeyType": "HASH"}],
            "AttributeDefinitions": [{"AttributeName": "LockID", "AttributeType": "S"}],
        });
        moto.dynamodb("CreateTable", table).await;
        moto
    }

    /// The backend's settings, as a Secret or `-backend-config` gives them.
    pub fn settings(&self, key: &str, locking: Locking) -> Value {
        let skips = [
            "skip_credentials_validation",
            "skip_metadata_api_check",
            "skip_requesting_account_id",
            "use_path_style",
        ];
        let settings = json!({
            "bucket": BUCKET, "key": key, "region": "us-east-1", "access_key": "testing", "secret_key": SECRET_KEY,
            "endpoints": format!("{{s3 = {0:?}, dynamodb = {0:?}, sts = {0:?}, iam = {0:?}}}", self.url),
        });
        let locking = match locking {
            Locking::DynamoDb => json!({"dynamodb_table": TABLE}),
            Locking::LockFile => json!({"use_lockfile": "true"}),
        };
        api::merged(api::merged(settings, locking), skips.into_iter().map(|name| (name, "true")).collect())
    }

    /// Puts the settings into a Secret, and returns the part of a spec that uses them.
    pub async fn backend_for(&self, site: &crate::Site, key: &str, locking: Locking) -> Value {
        site.api.create(api::SECRET, "s3", json!({"stringData": self.settings(key, locking)})).await;
        json!({
            "backendConfig": {"customConfiguration": "backend \"s3\" {}"},
            "backendConfigsFrom": [{"kind": "Secret", "name": "s3"}],
        })
    }

    pub async fn object(&self, key: &str) -> Option<Value> {
        let response =
            self.request(reqwest::Method::GET, "s3", &format!("{BUCKET}/{key}")).send().await.unwrap();
        if response.status() == reqwest::StatusCode::NOT_FOUND {
            return None;
        }
        Some(serde_json::from_slice(&response.error_for_status().unwrap().bytes().await.unwrap()).unwrap())
    }

    pub async fn put_object(&self, key: &str, content: Option<&Value>) {
        let method = if content.is_some() { reqwest::Method::PUT } else { reqwest::Method::DELETE };
        let request =
            self.request(method, "s3", &format!("{BUCKET}/{key}")).header("content-type", "application/json");
        request
            .body(content.map(Value::to_string).unwrap_or_default())
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap();
    }

    /// The description of the lock on a state, if it is held.
    pub async fn lock(&self, key: &str) -> Option<String> {
        if let Some(lock) = self.object(&format!("{key}.tflock")).await {
            return Some(lock.to_string());
        }
        let item = json!({"TableName": TABLE, "Key": {"LockID": {"S": format!("{BUCKET}/{key}")}}});
        self.dynamodb("GetItem", item).await["Item"]["Info"]["S"].as_str().map(str::to_owned)
    }

    async fn dynamodb(&self, action: &str, body: Value) -> Value {
        let request = self
            .request(reqwest::Method::POST, "dynamodb", "")
            .header("x-amz-target", format!("DynamoDB_20120810.{action}"));
        let response = request
            .header("content-type", "application/x-amz-json-1.0")
            .body(body.to_string())
            .send()
            .await
            .unwrap();
        serde_json::from_slice(&response.error_for_status().unwrap().bytes().await.unwrap()).unwrap()
    }

    /// moto checks no signature, but finds the service by this header.
    fn request(&self, method: reqwest::Method, service: &str, path: &str) -> reqwest::RequestBuilder {
        let scope = format!(
            "AWS4-HMAC-SHA256 Credential=testing/20260101/us-east-1/{service}/aws4_request, Signature=0"
        );
        self.http.request(method, format!("{}/{path}", self.url)).header("authorization", scope)
    }
}
