//! Obtains the credentials that an [`Access`] names.

use anyhow::{Context as _, Result, anyhow};
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, AssumeRoleWithWebIdentityCredentialProvider, Credential,
    ECSCredentialProvider, IMDSv2CredentialProvider, RequestSigner, StaticCredentialProvider,
};
use reqsign_core::{Context, ProvideCredential, Signer};

use super::access::{Access, Role, Source};

const SESSION_NAME: &str = "belay-recovery";
const SHORTEST_SESSION_SECONDS: u32 = 900;

pub async fn obtain(context: &Context, access: &Access) -> Result<Credential> {
    let source = match &access.source {
        Source::Keys { id, secret, token } => Credential {
            access_key_id: id.clone(),
            secret_access_key: secret.clone(),
            session_token: token.clone(),
            expires_in: None,
        },
        Source::WebIdentity(role) => ask(context, "the web identity", web_identity(access, role)).await?,
        Source::Container => ask(context, "the container", ECSCredentialProvider::new()).await?,
        Source::Instance => ask(context, "the instance", IMDSv2CredentialProvider::new()).await?,
    };
    match &access.role {
        Some(role) => ask(context, "the role", assumed_role(context, access, role, &source)).await,
        None => Ok(source),
    }
}

async fn ask(
    context: &Context,
    whose: &str,
    provider: impl ProvideCredential<Credential = Credential>,
) -> Result<Credential> {
    // The error's text can quote a server's reply, and that can quote a token.
    let answer = provider.provide_credential(context).await;
    let answer =
        answer.map_err(|error| anyhow!("cannot get the credentials of {whose} ({:?})", error.kind()))?;
    answer.with_context(|| format!("{whose} has no credentials"))
}

fn web_identity(access: &Access, role: &Role) -> AssumeRoleWithWebIdentityCredentialProvider {
    let mut provider = AssumeRoleWithWebIdentityCredentialProvider::new()
        .with_role_arn(&role.role_arn)
        .with_role_session_name(session_name(role))
        .with_duration_seconds(SHORTEST_SESSION_SECONDS)
        .with_policy_arns(role.policy_arns.clone())
        .with_sts_endpoint(&access.sts_url);
    if let Some(token) = &role.web_identity_token {
        provider = provider.with_subject_token(token);
    }
    if let Some(file) = &role.web_identity_token_file {
        provider = provider.with_web_identity_token_file(file);
    }
    if let Some(policy) = &role.policy {
        provider = provider.with_policy(policy.clone());
    }
    provider
}

fn assumed_role(
    context: &Context,
    access: &Access,
    role: &Role,
    source: &Credential,
) -> AssumeRoleCredentialProvider {
    let mut keys = StaticCredentialProvider::new(&source.access_key_id, &source.secret_access_key);
    if let Some(token) = &source.session_token {
        keys = keys.with_session_token(token);
    }
    let signer = Signer::new(context.clone(), keys, RequestSigner::new("sts", &access.region));
    let mut provider = AssumeRoleCredentialProvider::new(role.role_arn.clone(), signer)
        .with_role_session_name(session_name(role))
        .with_duration_seconds(SHORTEST_SESSION_SECONDS)
        .with_policy_arns(role.policy_arns.clone())
        .with_tags(role.tags.clone().into_iter().collect())
        .with_region(access.region.clone())
        .with_sts_endpoint(&access.sts_url);
    if let Some(id) = &role.external_id {
        provider = provider.with_external_id(id.clone());
    }
    if let Some(policy) = &role.policy {
        provider = provider.with_policy(policy.clone());
    }
    provider
}

fn session_name(role: &Role) -> String {
    role.session_name.as_deref().unwrap_or(SESSION_NAME).to_owned()
}
