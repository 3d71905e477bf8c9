//! Where each backend keeps the state of a workspace.

use std::path::Path;

use super::address::{Address, custom_endpoint, is_credential, join};
use super::{Parts, Settings, kubeconfig, postgres};
use crate::data_dir::DEFAULT_WORKSPACE;

const STATE_FILE: &str = "terraform.tfstate";
/// The region prefixes of AWS's other partitions. A bucket's name is unique within its partition.
const AWS_PARTITIONS: [&str; 7] = ["cn-", "us-gov-", "us-iso-", "us-isob-", "us-isof-", "eu-isoe-", "eusc-"];
const AWS_DOMAINS: [&str; 3] = [".amazonaws.com", ".amazonaws.com.cn", ".api.aws"];
const OWN_CLUSTER: [&str; 3] =
    ["kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"];

/// Returns the type of the backend, and the parts that locate the state.
pub fn locate<'a>(settings: &Settings<'a>, workspace: &str, module_dir: &Path) -> (&'a str, Parts) {
    let kind = settings.record.kind.as_str();
    let parts = match kind {
        "azurerm" => azurerm(settings, workspace),
        "cloud" | "remote" => return ("cloud", cloud(settings, workspace)),
        "consul" => consul(settings, workspace),
        "cos" => cos(settings, workspace),
        "gcs" => gcs(settings, workspace),
        "http" => http(settings),
        "kubernetes" => kubernetes(settings, workspace, module_dir),
        "local" => {
            let file = settings.record.local_file(module_dir, workspace).unwrap_or_default();
            vec![("path", format!("/{}", join(&[&file.to_string_lossy()])))]
        }
        "oci" => oci(settings, workspace),
        "oss" => oss(settings, workspace),
        "pg" => postgres::locate(settings, workspace),
        "s3" => s3(settings, workspace),
        _ => unknown(settings, workspace),
    };
    (kind, parts)
}

/// Empty for the default workspace, which most backends leave out of a state's name.
fn unless_default(workspace: &str, before: &str) -> String {
    if workspace == DEFAULT_WORKSPACE { String::new() } else { format!("{before}{workspace}") }
}

fn azurerm(settings: &Settings<'_>, workspace: &str) -> Parts {
    let cloud = settings.or("environment", &["ARM_ENVIRONMENT"], "").to_lowercase();
    let metadata = settings.get("metadata_host", &["ARM_METADATA_HOSTNAME", "ARM_METADATA_HOST"]);
    vec![
        ("environment", if cloud == "public" { String::new() } else { cloud }),
        ("metadata_host", custom_endpoint(metadata, &["management.azure.com"])),
        ("account", settings.text("storage_account_name")),
        ("container", settings.text("container_name")),
        ("key", settings.text("key") + &unless_default(workspace, "env:")),
    ]
}

fn cloud(settings: &Settings<'_>, workspace: &str) -> Parts {
    let reads_variables = settings.record.kind == "cloud";
    let get = |name, variable| settings.get(name, if reads_variables { variable } else { &[] });
    let host = get("hostname", &["TF_CLOUD_HOSTNAME"]).unwrap_or_else(|| "app.terraform.io".to_owned());
    let prefix = settings.text("workspaces/prefix");
    let prefixed = format!("{prefix}{}", workspace.strip_prefix(&prefix).unwrap_or(workspace));
    vec![
        ("hostname", Address::split(&host).host_and_path()),
        ("organization", get("organization", &["TF_CLOUD_ORGANIZATION"]).unwrap_or_default()),
        ("workspace", settings.or("workspaces/name", &[], &prefixed)),
    ]
}

fn consul(settings: &Settings<'_>, workspace: &str) -> Parts {
    let scope =
        |variable| settings.variable(&[variable]).filter(|name| name != "default").unwrap_or_default();
    vec![
        (
            "address",
            Address::split(&settings.or("address", &["CONSUL_HTTP_ADDR"], "127.0.0.1:8500")).host_and_path(),
        ),
        ("datacenter", settings.text("datacenter")),
        ("partition", scope("CONSUL_PARTITION")),
        ("namespace", scope("CONSUL_NAMESPACE")),
        (
            "path",
            settings.text("path").trim_start_matches('/').to_owned() + &unless_default(workspace, "-env:"),
        ),
    ]
}

fn cos(settings: &Settings<'_>, workspace: &str) -> Parts {
    let endpoint =
        settings.value("endpoint").and_then(|_| settings.get("endpoint", &["TENCENTCLOUD_ENDPOINT"]));
    let key = [settings.text("prefix"), unless_default(workspace, ""), settings.or("key", &[], STATE_FILE)];
    vec![
        ("endpoint", custom_endpoint(endpoint, &[".myqcloud.com", ".tencentcos.cn"])),
        ("bucket", settings.text("bucket")),
        ("key", join(&[&key.join("/")])),
    ]
}

fn gcs(settings: &Settings<'_>, workspace: &str) -> Parts {
    let variables = ["GOOGLE_BACKEND_STORAGE_CUSTOM_ENDPOINT", "GOOGLE_STORAGE_CUSTOM_ENDPOINT"];
    let universe = settings.get("universe_domain", &["GOOGLE_BACKEND_UNIVERSE_DOMAIN"]);
    vec![
        (
            "endpoint",
            custom_endpoint(settings.get("storage_custom_endpoint", &variables), &[".googleapis.com"]),
        ),
        ("universe", custom_endpoint(universe, &["googleapis.com"])),
        ("bucket", settings.text("bucket")),
        ("object", join(&[&settings.text("prefix"), &format!("{workspace}.tfstate")])),
    ]
}

/// The http backend has no workspaces.
fn http(settings: &Settings<'_>) -> Parts {
    let text = settings.or("address", &["TF_HTTP_ADDRESS"], "");
    let address = Address::split(&text);
    vec![("address", address.host_and_path()), ("query", address.query_without_credentials())]
}

fn kubernetes(settings: &Settings<'_>, workspace: &str, module_dir: &Path) -> Parts {
    let mut parts = cluster(settings, module_dir);
    parts.push(("namespace", settings.or("namespace", &["KUBE_NAMESPACE"], "default")));
    parts.push(("secret", format!("tfstate-{workspace}-{}", settings.text("secret_suffix"))));
    parts
}

/// NAMESPACE/NAME of the state's Secret, if it is known to be in the cluster that the engine runs in.
pub fn secret_in_own_cluster(settings: &Settings<'_>, workspace: &str, module_dir: &Path) -> Option<String> {
    if settings.record.kind != "kubernetes" {
        return None;
    }
    let parts = kubernetes(settings, workspace, module_dir);
    let part =
        |wanted| parts.iter().find(|(name, value)| *name == wanted && !value.is_empty()).map(|it| &it.1);
    let service = settings.variable(&["KUBERNETES_SERVICE_HOST"]).map(|host| {
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let port = settings.variable(&["KUBERNETES_SERVICE_PORT"]).unwrap_or_else(|| "443".to_owned());
        Address::split(&format!("https://{host}:{port}")).host_and_path()
    });
    let is_own = match part("host").or(part("server")) {
        Some(server) => OWN_CLUSTER.contains(&server.as_str()) || Some(server) == service.as_ref(),
        None => part("kubeconfig").is_none(),
    };
    is_own.then_some(format!("{}/{}", part("namespace")?, part("secret")?))
}

/// Empty for the cluster that the engine runs in.
fn cluster(settings: &Settings<'_>, module_dir: &Path) -> Parts {
    let Some(files) = kubeconfig_in_use(settings) else {
        let host = Address::split(&settings.or("host", &["KUBE_HOST"], "")).host_and_path();
        return if OWN_CLUSTER.contains(&host.as_str()) { Vec::new() } else { vec![("host", host)] };
    };
    let context = settings.get("config_context", &["KUBE_CTX"]);
    let cluster = settings.get("config_context_cluster", &["KUBE_CTX_CLUSTER"]);
    let paths = files.iter().map(|file| match file.strip_prefix("~/").zip(settings.variable(&["HOME"])) {
        Some((rest, home)) => Path::new(&home).join(rest),
        None => module_dir.join(file),
    });
    let server = kubeconfig::server(&kubeconfig::read(paths), context.as_deref(), cluster.as_deref());
    vec![
        ("kubeconfig", files.join(":")),
        ("context", context.unwrap_or_default()),
        ("cluster", cluster.unwrap_or_default()),
        ("server", server),
    ]
}

/// The kubeconfig files as the settings name them. Absent if another setting names the cluster.
pub fn kubeconfig_in_use(settings: &Settings<'_>) -> Option<Vec<String>> {
    let in_cluster = settings.or("in_cluster_config", &["KUBE_IN_CLUSTER_CONFIG"], "").to_lowercase();
    if settings.get("host", &["KUBE_HOST"]).is_some() || ["true", "t", "1"].contains(&in_cluster.as_str()) {
        return None;
    }
    let one = settings.get("config_path", &["KUBE_CONFIG_PATH"]).map(|path| vec![path]);
    let listed = settings.value("config_paths").and_then(|paths| paths.as_array());
    let listed = listed.filter(|paths| !paths.is_empty());
    let listed =
        listed.map(|paths| paths.iter().filter_map(|path| path.as_str()).map(str::to_owned).collect());
    let joined = settings.variable(&["KUBE_CONFIG_PATHS"]);
    let joined = joined.map(|paths| paths.split(':').map(str::to_owned).collect());
    Some(one.or(listed).or(joined).unwrap_or_default())
}

fn oci(settings: &Settings<'_>, workspace: &str) -> Parts {
    let prefix = settings.or("workspace_key_prefix", &[], "tf-state-env");
    let folder = unless_default(workspace, &format!("{prefix}/"));
    vec![
        ("region", settings.text("region")),
        ("namespace", settings.text("namespace")),
        ("bucket", settings.text("bucket")),
        ("key", join(&[&folder, &settings.or("key", &[], STATE_FILE)])),
    ]
}

fn oss(settings: &Settings<'_>, workspace: &str) -> Parts {
    let variables = ["ALICLOUD_OSS_ENDPOINT", "ALIBABA_CLOUD_OSS_ENDPOINT", "OSS_ENDPOINT"];
    let prefix = settings.record.text("prefix").unwrap_or("env:");
    vec![
        ("endpoint", custom_endpoint(settings.get("endpoint", &variables), &[".aliyuncs.com"])),
        ("bucket", settings.text("bucket")),
        ("key", join(&[prefix, &unless_default(workspace, ""), &settings.or("key", &[], STATE_FILE)])),
    ]
}

fn s3(settings: &Settings<'_>, workspace: &str) -> Parts {
    let variables = ["AWS_ENDPOINT_URL_S3", "AWS_S3_ENDPOINT", "AWS_ENDPOINT_URL"];
    let endpoint = settings.get("endpoints/s3", &[]).or_else(|| settings.get("endpoint", &variables));
    let endpoint = custom_endpoint(endpoint, &AWS_DOMAINS);
    let region = settings.or("region", &["AWS_REGION", "AWS_DEFAULT_REGION"], "");
    let partition = AWS_PARTITIONS.iter().find(|start| endpoint.is_empty() && region.starts_with(**start));
    let key = settings.record.s3_key(workspace).unwrap_or_default();
    vec![
        ("endpoint", endpoint),
        ("partition", partition.map(|start| start.trim_end_matches('-').to_owned()).unwrap_or_default()),
        ("bucket", settings.text("bucket")),
        ("key", if workspace == DEFAULT_WORKSPACE { key } else { join(&[&key]) }),
    ]
}

/// For a backend that this file does not know, any setting may locate the state.
fn unknown(settings: &Settings<'_>, workspace: &str) -> Parts {
    let named = settings.record.config.iter().filter(|(name, _)| !is_credential(name));
    let mut texts: Vec<String> = named
        .filter_map(|(name, value)| {
            let text = value.as_str()?;
            let text =
                if text.contains("://") { Address::split(text).host_and_path() } else { text.to_owned() };
            Some(format!("{name}={text:?}"))
        })
        .collect();
    texts.sort();
    vec![("settings", texts.join(",")), ("workspace", workspace.to_owned())]
}
