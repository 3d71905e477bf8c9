//! Works out the DynamoDB endpoint and the credentials that the engine uses.
//!
//! This picks one source of credentials and has no fallback, because a fallback could act as a different identity
//! than the engine. Any unknown setting is an error. No error contains a setting's value.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

/// The settings that this module implements, and those that do not affect a request to DynamoDB.
const KNOWN_SETTINGS: &str = "access_key acl allowed_account_ids assume_role assume_role_with_web_identity \
    bucket dynamodb_endpoint dynamodb_table encrypt endpoint endpoints forbidden_account_ids force_path_style \
    iam_endpoint key kms_key_id lock_tags max_retries profile region retry_mode secret_key shared_config_files \
    shared_credentials_file shared_credentials_files skip_credentials_validation skip_metadata_api_check \
    skip_region_validation skip_requesting_account_id skip_s3_checksum sse_customer_key state_tags sts_endpoint \
    token use_lockfile use_path_style workspace_key_prefix";
const UNSUPPORTED_VARIABLES: &str = "AWS_ACCESS_KEY AWS_CA_BUNDLE AWS_DEFAULT_PROFILE \
    AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE AWS_IGNORE_CONFIGURED_ENDPOINT_URLS AWS_METADATA_URL AWS_SECRET_KEY \
    AWS_USE_DUALSTACK_ENDPOINT AWS_USE_FIPS_ENDPOINT";
const UNSUPPORTED_IN_PROFILE: &str = "ca_bundle credential_process credential_source \
    ec2_metadata_service_endpoint ec2_metadata_service_endpoint_mode endpoint_url ignore_configured_endpoint_urls \
    login_session role_arn services source_profile sso_account_id sso_session sso_start_url \
    use_dualstack_endpoint use_fips_endpoint web_identity_token_file";

pub struct Settings<'a> {
    pub backend: &'a Map<String, Value>,
    pub env: &'a HashMap<String, String>,
}

/// Looks a key up in the selected profile of the shared files.
pub type Profile<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct Access {
    pub region: String,
    pub dynamodb_url: String,
    pub sts_url: String,
    pub source: Source,
    /// A role to assume with the source's credentials.
    pub role: Option<Role>,
}

pub enum Source {
    Keys { id: String, secret: String, token: Option<String> },
    WebIdentity(Box<Role>),
    Container,
    Instance,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Role {
    pub role_arn: String,
    pub session_name: Option<String>,
    pub external_id: Option<String>,
    pub policy: Option<String>,
    pub policy_arns: Vec<String>,
    pub tags: HashMap<String, String>,
    pub web_identity_token: Option<String>,
    pub web_identity_token_file: Option<String>,
}

impl Settings<'_> {
    pub fn profile_name(&self) -> Option<String> {
        self.text("profile").or_else(|| self.variable("AWS_PROFILE"))
    }

    pub fn config_file(&self) -> Result<Option<String>> {
        self.only_file("shared_config_files")
    }

    pub fn credentials_file(&self) -> Result<Option<String>> {
        Ok(self.only_file("shared_credentials_files")?.or_else(|| self.text("shared_credentials_file")))
    }

    pub fn access(&self, profile: Profile) -> Result<Access> {
        self.check_supported(profile)?;
        let region = self
            .text("region")
            .or_else(|| self.variable("AWS_REGION"))
            .or_else(|| self.variable("AWS_DEFAULT_REGION"))
            .context("no region is set")?;
        Ok(Access {
            dynamodb_url: self.url("dynamodb", &region)?,
            sts_url: self.url("sts", &region)?,
            source: self.source(profile)?,
            role: self.role("assume_role")?,
            region,
        })
    }

    fn check_supported(&self, profile: Profile) -> Result<()> {
        let is_known = |name: &str| KNOWN_SETTINGS.split(' ').any(|known| known == name);
        let set = self.backend.iter().filter(|(_, value)| is_set(value)).map(|(name, _)| name.as_str());
        let mut unsupported = set
            .filter(|name| !is_known(name))
            .chain(UNSUPPORTED_VARIABLES.split(' ').filter(|name| self.variable(name).is_some()))
            .chain(UNSUPPORTED_IN_PROFILE.split(' ').filter(|name| profile(name).is_some()));
        unsupported.next().map_or(Ok(()), |name| bail!("the runner does not support `{name}`"))
    }

    fn source(&self, profile: Profile) -> Result<Source> {
        if let Some(role) = self.role("assume_role_with_web_identity")? {
            return Ok(Source::WebIdentity(self.web_identity(role)?));
        }
        if let Some(keys) = keys(&|name| self.text(name), ["access_key", "secret_key", "token"])? {
            return Ok(keys);
        }
        let of_env = self.source_in_env()?;
        let of_profile = keys(profile, ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"])?;
        if self.profile_name().is_some() {
            // Which of the two wins depends on the engine's version.
            ensure!(of_env.is_none(), "both a profile and the environment give credentials");
            return of_profile.context("the profile has no keys");
        }
        if let Some(source) = of_env.or(of_profile) {
            return Ok(source);
        }
        let container = ["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"];
        match container.map(|name| self.variable(name)) {
            [Some(_), Some(_)] => bail!("two addresses are set for a container's credentials"),
            [None, None] if self.forbids_metadata() => bail!("there are no credentials"),
            [None, None] => Ok(Source::Instance),
            _ => Ok(Source::Container),
        }
    }

    fn source_in_env(&self) -> Result<Option<Source>> {
        let names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
        match keys(&|name| self.variable(name), names)? {
            None if self.variable("AWS_WEB_IDENTITY_TOKEN_FILE").is_some() => {
                Ok(Some(Source::WebIdentity(self.web_identity(Role::default())?)))
            }
            keys => Ok(keys),
        }
    }

    /// The environment fills in what the block leaves out.
    fn web_identity(&self, mut role: Role) -> Result<Box<Role>> {
        if role.role_arn.is_empty() {
            role.role_arn = self.variable("AWS_ROLE_ARN").context("the web identity has no role")?;
        }
        role.session_name = role.session_name.or_else(|| self.variable("AWS_ROLE_SESSION_NAME"));
        role.web_identity_token = role.web_identity_token.or_else(|| self.variable("AWS_WEB_IDENTITY_TOKEN"));
        role.web_identity_token_file =
            role.web_identity_token_file.or_else(|| self.variable("AWS_WEB_IDENTITY_TOKEN_FILE"));
        let has_one_token = role.web_identity_token.is_some() != role.web_identity_token_file.is_some();
        ensure!(has_one_token, "the web identity needs either a token or a token file");
        Ok(role.into())
    }

    fn role(&self, setting: &str) -> Result<Option<Role>> {
        let Some(block) = self.backend.get(setting).filter(|block| is_set(block)) else { return Ok(None) };
        // `duration` is ignored, because the shortest session is enough for one request.
        let role = block.as_object().and_then(|fields| {
            let set = fields.clone().into_iter().filter(|(name, value)| name != "duration" && is_set(value));
            serde_json::from_value(set.collect()).ok()
        });
        role.map(Some).with_context(|| format!("the runner does not support all that `{setting}` sets"))
    }

    fn url(&self, service: &str, region: &str) -> Result<String> {
        let upper = service.to_uppercase();
        let in_block = self.backend.get("endpoints").and_then(|endpoints| text(endpoints.get(service)?));
        let chosen = in_block
            .or_else(|| self.text(&format!("{service}_endpoint")))
            .or_else(|| self.variable(&format!("AWS_ENDPOINT_URL_{upper}")))
            .or_else(|| self.variable(&format!("AWS_{upper}_ENDPOINT")))
            .or_else(|| self.variable("AWS_ENDPOINT_URL"));
        if let Some(url) = chosen {
            return Ok(if url.contains("://") { url } else { format!("https://{url}") });
        }
        let is_plain = region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let has_own_domain = region.contains("-iso") || region.starts_with("eusc-");
        ensure!(is_plain && !has_own_domain, "the region needs an explicit endpoint for {service}");
        let country = if region.starts_with("cn-") { ".cn" } else { "" };
        Ok(format!("https://{service}.{region}.amazonaws.com{country}"))
    }

    fn forbids_metadata(&self) -> bool {
        self.backend.get("skip_metadata_api_check").is_some_and(is_set)
            || self.variable("AWS_EC2_METADATA_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"))
    }

    fn only_file(&self, setting: &str) -> Result<Option<String>> {
        match self.backend.get(setting).and_then(Value::as_array).map(Vec::as_slice).unwrap_or_default() {
            [] => Ok(None),
            [file] => Ok(text(file)),
            _ => bail!("the runner supports only one of `{setting}`"),
        }
    }

    fn text(&self, setting: &str) -> Option<String> {
        text(self.backend.get(setting)?)
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.env.get(name).filter(|value| !value.is_empty()).cloned()
    }
}

fn keys(look_up: &dyn Fn(&str) -> Option<String>, names: [&str; 3]) -> Result<Option<Source>> {
    let [id_name, secret_name, _] = names;
    match names.map(look_up) {
        [Some(id), Some(secret), token] => Ok(Some(Source::Keys { id, secret, token })),
        [None, None, _] => Ok(None),
        _ => bail!("only one of `{id_name}` and `{secret_name}` is set"),
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(_) | Value::Object(_) => true,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const KEYS: &str = "AWS_ACCESS_KEY_ID=env AWS_SECRET_ACCESS_KEY=s";
    const WEB: &str = "AWS_WEB_IDENTITY_TOKEN_FILE=f AWS_ROLE_ARN=web";
    const PROFILE: &str = "aws_access_key_id=profile aws_secret_access_key=s";

    fn access(backend: &Value, env: &str, profile: &str) -> Result<Access> {
        let pairs = |text: &str| -> HashMap<String, String> {
            text.split(' ').filter_map(|it| it.split_once('=')).map(|(k, v)| (k.into(), v.into())).collect()
        };
        let env = pairs(&format!("AWS_REGION=eu-west-1 {env}"));
        let profile = pairs(profile);
        Settings { backend: backend.as_object().unwrap(), env: &env }.access(&|key| profile.get(key).cloned())
    }

    #[test]
    fn one_source_is_chosen_in_the_engines_order() {
        for (backend, env, profile, expected) in [
            (json!({ "access_key": "own", "secret_key": "s", "insecure": null }), KEYS, PROFILE, "own"),
            (json!({ "assume_role_with_web_identity": { "role_arn": "block" } }), WEB, "", "block"),
            (json!({}), KEYS, PROFILE, "env"),
            (json!({}), WEB, PROFILE, "web"),
            (json!({}), "AWS_CONTAINER_CREDENTIALS_FULL_URI=u", PROFILE, "profile"),
            (json!({}), "AWS_CONTAINER_CREDENTIALS_FULL_URI=u", "", "container"),
            (json!({}), "", "", "instance"),
        ] {
            let chosen = match access(&backend, env, profile).unwrap().source {
                Source::Keys { id, .. } => id,
                Source::WebIdentity(role) => role.role_arn,
                Source::Container => "container".into(),
                Source::Instance => "instance".into(),
            };
            assert_eq!(chosen, expected);
        }
    }

    #[test]
    fn an_unsupported_setting_is_an_error_and_never_selects_another_identity() {
        for (backend, env, profile, words) in [
            (json!({ "role_arn": "r" }), KEYS, "", "`role_arn`"),
            (
                json!({ "assume_role": { "role_arn": "r", "source_identity": "i" } }),
                KEYS,
                "",
                "`assume_role`",
            ),
            (json!({ "access_key": "own" }), KEYS, "", "only one of"),
            (json!({ "profile": "p" }), "", "", "no keys"),
            (json!({ "profile": "p" }), KEYS, PROFILE, "both"),
            (json!({}), "", "credential_process=x", "`credential_process`"),
            (json!({}), "AWS_USE_FIPS_ENDPOINT=true", PROFILE, "FIPS"),
            (json!({}), "AWS_WEB_IDENTITY_TOKEN_FILE=f", PROFILE, "no role"),
            (json!({}), "AWS_EC2_METADATA_DISABLED=TRUE", "", "no credentials"),
            (json!({ "skip_metadata_api_check": true }), "", "", "no credentials"),
        ] {
            let error = access(&backend, env, profile).err().unwrap().to_string();
            assert!(error.contains(words), "{error}");
        }
    }

    #[test]
    fn an_endpoint_comes_from_the_settings_then_the_environment_then_the_region() {
        for (backend, env, expected) in [
            (json!({ "endpoints": { "dynamodb": "http://a" } }), "AWS_ENDPOINT_URL=http://b", "http://a"),
            (json!({}), "AWS_ENDPOINT_URL=http://b AWS_ENDPOINT_URL_DYNAMODB=c", "https://c"),
            (json!({}), "", "https://dynamodb.eu-west-1.amazonaws.com"),
            (json!({ "region": "cn-north-1" }), "", "https://dynamodb.cn-north-1.amazonaws.com.cn"),
        ] {
            assert_eq!(access(&backend, env, PROFILE).unwrap().dynamodb_url, expected);
        }
    }
}
