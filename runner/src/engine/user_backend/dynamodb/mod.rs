//! Deletes a digest from DynamoDB. This is the only request that the runner itself sends to a backend.

mod access;
mod credentials;
mod host;

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use bytes::Bytes;
use reqsign_aws_v4::{RequestSigner, SharedConfig};
use reqsign_core::hash::hex_sha256;
use reqsign_core::{Context, SignRequest};
use serde_json::{Value, json};

use self::access::{Access, Settings};
use super::digest::Row;
use super::record::BackendRecord;

/// The deadline for obtaining the credentials and making the request.
const DEADLINE: Duration = Duration::from_secs(30);

/// The error contains no secret, so it can be logged.
pub async fn delete(row: &Row, backend: &BackendRecord, module_dir: &Path) -> Result<()> {
    let env: HashMap<_, _> = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect();
    let context = host::context(module_dir, env.clone());
    let attempt = async {
        let access = find_access(&context, &Settings { backend: &backend.config, env: &env }).await?;
        delete_item(&context, &access, row).await
    };
    tokio::time::timeout(DEADLINE, attempt).await.context("AWS did not answer in time")?
}

async fn find_access(context: &Context, settings: &Settings<'_>) -> Result<Access> {
    let mut files = SharedConfig::new().with_profile(settings.profile_name().as_deref().unwrap_or("default"));
    if let Some(file) = settings.config_file()? {
        files = files.with_config_file(file);
    }
    if let Some(file) = settings.credentials_file()? {
        files = files.with_credentials_file(file);
    }
    // A parser's error can quote the file.
    let profile = files.load(context).await.map_err(|_| anyhow!("the shared AWS files are unreadable"))?;
    settings.access(&|key| profile.get(key).map(str::to_owned))
}

async fn delete_item(context: &Context, access: &Access, row: &Row) -> Result<()> {
    let credential = credentials::obtain(context, access).await?;
    let body = json!({ "TableName": row.table, "Key": { "LockID": { "S": row.id } } }).to_string();
    let request = http::Request::post(format!("{}/", access.dynamodb_url.trim_end_matches('/')))
        .header("content-type", "application/x-amz-json-1.0")
        .header("x-amz-target", "DynamoDB_20120810.DeleteItem")
        // Without this the signer leaves the body unsigned, which only S3 accepts.
        .header("x-amz-content-sha256", hex_sha256(context.crypto_provider()?, body.as_bytes())?)
        .body(Bytes::from(body));
    let (mut head, body) = request.context("the DynamoDB endpoint is not a URL")?.into_parts();
    let signer = RequestSigner::new("dynamodb", &access.region);
    signer.sign_request(context, &mut head, Some(&credential), None).await.context("cannot sign")?;
    let reply = context.http_send(http::Request::from_parts(head, body)).await;
    let reply = reply.context("cannot reach DynamoDB")?;
    if reply.status().is_success() {
        return Ok(());
    }
    // Only the error's type is reported, because the message about a wrong signature quotes the session token.
    let error: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    let kind = error.get("__type").and_then(Value::as_str).unwrap_or("no reason");
    bail!("DynamoDB answered {} ({kind})", reply.status())
}
