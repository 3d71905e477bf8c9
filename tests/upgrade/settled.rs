//! Objects that have nothing to do when the upgrade comes.

use belay_tests::api::{self, text};
use belay_tests::cli::Belay;
use belay_tests::world::ONE_FILE;
use serde_json::json;

use crate::story::{Backend, Story, saying};

pub async fn a_settled_object_applies_nothing_until_it_is_edited(story: Story) {
    let site = &story.site;
    story.create("app", ONE_FILE, json!({"destroyResourcesOnDeletion": true})).await;
    site.ready("app").await;
    let first_state = story.state().await.unwrap();
    site.edit("app", saying("second")).await;
    site.ready("app").await;
    let second_state = story.state().await.unwrap();
    let files = story.files();

    story.upgrade().await;

    story.assert_plans_no_changes("app").await;
    assert_eq!(site.applies("app").await, 2);
    assert_eq!(story.files(), files);
    assert_eq!(story.state().await.unwrap(), second_state);

    site.edit("app", saying("third")).await;
    site.ready("app").await;
    assert_eq!(site.world.texts(), ["third"]);
    assert_eq!(site.world.files(), [files[0].0.clone()]);

    if story.backend == Backend::Managed {
        let belay = Belay::as_admin(site);
        let mut versions = Vec::new();
        for version in belay.json("state history app -o json").await["versions"].as_array().unwrap() {
            versions.push(belay.json(&format!("state pull app --version {}", text(&version["id"]))).await);
        }
        assert_eq!(versions, [story.state().await.unwrap(), second_state, first_state]);
    }

    site.delete("app").await;
    assert!(site.world.files().is_empty());
    assert!(!story.is_locked().await);
}

pub async fn a_warm_runner_of_the_release_does_not_hold_up_an_edit(story: Story) {
    let site = &story.site;
    story.create("app", ONE_FILE, json!({"alwaysCleanupRunnerPod": false})).await;
    site.ready("app").await;
    let files = site.world.files();
    let warm_pod = api::name_of(&site.pod("app").await);

    story.upgrade().await;

    site.edit("app", saying("second")).await;
    site.ready("app").await;
    assert_eq!(site.world.texts(), ["second"]);
    assert_eq!(site.world.files(), files);
    site.api.gone(api::POD, &warm_pod).await;
}
