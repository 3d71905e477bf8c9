//! The schema cache in the journal directory.

use super::*;

const FILE: &str = "journal/schema-cache";

#[tokio::test]
async fn the_cache_outlives_a_run_and_is_replaced_if_it_is_damaged() {
    let folder = Folder::new(Engine::Tofu, PETS);
    let plan = async |arguments: &[&str]| {
        assert_eq!(folder.start(arguments).code().await, 0, "{}", folder.log());
        assert!(folder.log().contains("2 to add"), "{}", folder.log());
        fs::read(folder.path(FILE)).ok()
    };
    assert_eq!(plan(&["plan", "--no-schema-cache"]).await, None);
    let cold = plan(&["plan"]).await.unwrap();
    assert_eq!(plan(&["plan"]).await.unwrap(), cold);

    for damaged in [Vec::new(), cold[..cold.len() - 1].to_vec()] {
        fs::write(folder.path(FILE), &damaged).unwrap();
        let replaced = plan(&["plan"]).await.unwrap();
        assert!(replaced != damaged && replaced.len() == cold.len());
    }
}
