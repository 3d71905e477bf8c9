//! Reads which image a runner's container ran, and gives that image to a later pod.

use belay_api::names::RUNNER_CONTAINER;
use belay_core::model::Image;
use k8s_openapi::api::core::v1::Pod;

const NEVER: &str = "Never";
/// A record holds several runs.
const MAX_NAME_BYTES: usize = 1000;

pub fn of(pod: &Pod) -> Option<Image> {
    let container = pod.spec.as_ref()?.containers.iter().find(|it| it.name == RUNNER_CONTAINER)?;
    let name = container.image.clone().filter(|name| name.len() <= MAX_NAME_BYTES)?;
    let mut statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let id = statuses.find(|it| it.name == RUNNER_CONTAINER).map_or("", |it| &it.image_id);
    let is_never_pulled = container.image_pull_policy.as_deref() == Some(NEVER);
    Some(Image { digest: digest(&name, id), name, is_never_pulled })
}

/// For a pod that was built with `image` as its custom image.
pub fn keep_pull_policy(pod: &mut Pod, image: &Image) {
    let containers = pod.spec.iter_mut().flat_map(|spec| &mut spec.containers);
    for container in containers.filter(|_| image.is_never_pulled) {
        container.image_pull_policy = Some(NEVER.to_owned());
    }
}

/// An image that was loaded onto a node has an id without a repository, or with one that the import made up. Neither
/// can be pulled, so a digest counts only if it is in the repository of `name`.
fn digest(name: &str, image_id: &str) -> Option<String> {
    let (repository_of_id, digest) = image_id.trim_start_matches("docker-pullable://").split_once('@')?;
    let is_usable = !name.contains('@')
        && digest.len() <= MAX_NAME_BYTES
        && repository(repository_of_id) == repository(name);
    is_usable.then(|| digest.to_owned())
}

/// Without the tag, and without the prefixes that a container runtime adds to a short name.
fn repository(name: &str) -> &str {
    let name = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(name, _)| name);
    let name = name.strip_prefix("docker.io/").unwrap_or(name);
    name.strip_prefix("library/").unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(image: &str, policy: &str, id: &str) -> Pod {
        serde_json::from_value(json!({
            "spec": {"containers": [{"name": RUNNER_CONTAINER, "image": image, "imagePullPolicy": policy}]},
            "status": {"containerStatuses": [{"name": RUNNER_CONTAINER, "imageID": id}]},
        }))
        .unwrap()
    }

    #[test]
    fn a_digest_is_kept_only_if_it_can_be_pulled() {
        for (name, id, expected) in [
            ("r.test:5000/a:1", "r.test:5000/a@sha256:d", "r.test:5000/a:1@sha256:d"),
            ("r.test:5000/a", "docker-pullable://r.test:5000/a@sha256:d", "r.test:5000/a@sha256:d"),
            ("a:1", "docker.io/library/a@sha256:d", "a:1@sha256:d"),
            ("a:1", "sha256:d", "a:1"),
            ("a:1", "docker://sha256:d", "a:1"),
            ("a:1", "docker.io/library/import-2026-01-01@sha256:d", "a:1"),
            ("a:1", "", "a:1"),
            ("a@sha256:index", "docker.io/library/a@sha256:d", "a@sha256:index"),
        ] {
            assert_eq!(of(&pod(name, "IfNotPresent", id)).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn an_image_that_was_never_to_be_pulled_is_not_pulled_later() {
        let mut later = pod("a:1", "IfNotPresent", "");
        keep_pull_policy(&mut later, &of(&pod("a:1", NEVER, "")).unwrap());
        assert_eq!(later, pod("a:1", NEVER, ""));
    }
}
