//! Builds the client's configuration from the kubeconfig and from flags that match kubectl's.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::Config;
use kube::config::{
    AuthInfo, Context as KubeContext, KubeConfigOptions, Kubeconfig, NamedCluster, NamedContext,
};

use crate::args;

/// The name of the cluster and the context that result from applying the flags to the kubeconfig.
const MERGED_NAME: &str = "(flags)";

#[derive(clap::Args)]
pub struct Connection {
    /// The namespace of the objects. The default is the context's namespace
    #[arg(short, long, global = true, env = "BELAY_NAMESPACE", value_parser = args::name)]
    pub namespace: Option<String>,
    /// The kubeconfig to use instead of $KUBECONFIG and ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// The kubeconfig's context to use
    #[arg(long, global = true)]
    context: Option<String>,
    /// The kubeconfig's cluster to use
    #[arg(long, global = true, hide_short_help = true)]
    cluster: Option<String>,
    /// The kubeconfig's user to use
    #[arg(long, global = true, hide_short_help = true)]
    user: Option<String>,
    /// The URL of the API server
    #[arg(short, long, global = true, hide_short_help = true)]
    server: Option<String>,
    /// A bearer token
    #[arg(long, global = true, hide_short_help = true)]
    token: Option<String>,
    /// A user to impersonate
    #[arg(long = "as", global = true, hide_short_help = true, value_name = "USER")]
    as_user: Option<String>,
    /// A group to impersonate, which may be repeated
    #[arg(long, global = true, hide_short_help = true, value_name = "GROUP", requires = "as_user")]
    as_group: Vec<String>,
    /// A UID to impersonate
    #[arg(long, global = true, hide_short_help = true, value_name = "UID", requires = "as_user")]
    as_uid: Option<String>,
    /// The CA certificate that verifies the server
    #[arg(long, global = true, hide_short_help = true, value_name = "FILE")]
    certificate_authority: Option<String>,
    /// A client certificate for TLS
    #[arg(long, global = true, hide_short_help = true, value_name = "FILE")]
    client_certificate: Option<String>,
    /// The client certificate's key
    #[arg(long, global = true, hide_short_help = true, value_name = "FILE")]
    client_key: Option<String>,
    /// The name to expect in the server's certificate
    #[arg(long, global = true, hide_short_help = true, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Do not verify the server's certificate
    #[arg(long, global = true, hide_short_help = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    insecure_skip_tls_verify: Option<bool>,
    /// The timeout of each request to the API server. 0 means no timeout
    #[arg(long, global = true, hide_short_help = true, default_value = "30s", value_parser = args::duration, value_name = "DURATION")]
    pub request_timeout: Duration,
    /// Accepted for compatibility with kubectl, and ignored
    #[arg(long, global = true, hide = true)]
    cache_dir: Option<PathBuf>,
}

impl Connection {
    pub async fn config(&self) -> Result<Config> {
        let file = match &self.kubeconfig {
            Some(path) => Ok(Kubeconfig::read_from(path)?),
            None => Kubeconfig::read(),
        };
        // If the user chose a kubeconfig or a context that is unusable, never fall back on another cluster.
        let is_named = std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty())
            || self.context.is_some()
            || self.cluster.is_some();
        let mut config = match file {
            Ok(file) => self.select(file).await?,
            Err(_) if self.server.is_some() && !is_named => self.select(Kubeconfig::default()).await?,
            Err(error) if is_named => return Err(error.into()),
            Err(error) => Config::incluster().map_err(|_| error)?,
        };
        self.override_credentials(&mut config.auth_info);
        Ok(config)
    }

    async fn select(&self, mut file: Kubeconfig) -> Result<Config> {
        let named = self.context.clone().or(file.current_context.clone()).filter(|name| !name.is_empty());
        let context = match &named {
            Some(name) => {
                (file.contexts.iter().find(|it| it.name == *name).and_then(|it| it.context.clone()))
                    .with_context(|| format!("the kubeconfig has no context {name:?}"))?
            }
            None => KubeContext::default(),
        };
        let name = self.cluster.as_ref().unwrap_or(&context.cluster);
        let cluster = file.clusters.iter().find(|it| it.name == *name).and_then(|it| it.cluster.clone());
        let mut cluster = cluster
            .or(self.server.as_ref().map(|_| Default::default()))
            .context("the kubeconfig names no such cluster, or has no current context")?;
        cluster.server = self.server.clone().or(cluster.server);
        cluster.tls_server_name = self.tls_server_name.clone().or(cluster.tls_server_name);
        if self.certificate_authority.is_some() {
            cluster.certificate_authority.clone_from(&self.certificate_authority);
            cluster.certificate_authority_data = None;
            cluster.insecure_skip_tls_verify = None;
        }
        cluster.insecure_skip_tls_verify = self.insecure_skip_tls_verify.or(cluster.insecure_skip_tls_verify);
        if let Some(user) =
            self.user.as_ref().filter(|user| file.auth_infos.iter().all(|it| it.name != **user))
        {
            anyhow::bail!("the kubeconfig has no user {user:?}");
        }

        let context = KubeContext {
            cluster: MERGED_NAME.to_owned(),
            user: self.user.clone().or(context.user),
            ..context
        };
        file.clusters =
            vec![NamedCluster { name: MERGED_NAME.to_owned(), cluster: Some(cluster), ..Default::default() }];
        file.contexts =
            vec![NamedContext { name: MERGED_NAME.to_owned(), context: Some(context), ..Default::default() }];
        file.current_context = Some(MERGED_NAME.to_owned());
        Ok(Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?)
    }

    fn override_credentials(&self, user: &mut AuthInfo) {
        if let Some(token) = &self.token {
            user.token_file = None;
            user.exec = None;
            user.auth_provider = None;
            user.token = Some(token.clone().into());
        }
        if self.client_certificate.is_some() {
            user.client_certificate.clone_from(&self.client_certificate);
            user.client_certificate_data = None;
        }
        if self.client_key.is_some() {
            user.client_key.clone_from(&self.client_key);
            user.client_key_data = None;
        }
        if self.as_user.is_some() {
            user.impersonate.clone_from(&self.as_user);
            user.impersonate_uid.clone_from(&self.as_uid);
            user.impersonate_groups = Some(self.as_group.clone());
        }
    }

    /// The same connection as flags for kubectl. `--token` is refused, because process arguments are public.
    pub fn kubectl_flags(&self) -> Result<Vec<String>> {
        anyhow::ensure!(
            self.token.is_none(),
            "this command runs kubectl, so put the token in a kubeconfig and leave out --token"
        );
        let insecure = self.insecure_skip_tls_verify.map(|it| it.to_string());
        let single = [
            ("kubeconfig", &self.kubeconfig),
            ("context", &self.context),
            ("cluster", &self.cluster),
            ("user", &self.user),
            ("server", &self.server),
            ("as", &self.as_user),
            ("as-uid", &self.as_uid),
            ("certificate-authority", &self.certificate_authority),
            ("client-certificate", &self.client_certificate),
            ("client-key", &self.client_key),
            ("tls-server-name", &self.tls_server_name),
            ("insecure-skip-tls-verify", &insecure),
        ];
        let single =
            single.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value.as_ref()?)));
        Ok(single.chain(self.as_group.iter().map(|group| format!("--as-group={group}"))).collect())
    }
}
