use belay_proto::transfer::chunks;
use belay_proto::{Blob, Engine};
use bytes::Bytes;
use tonic::Code;

use crate::support::job::{Job, ONE_RESOURCE};
use crate::support::runner::{RUN, Runner};
use crate::support::state::json;

#[tokio::test]
async fn blobs_larger_than_a_grpc_message_travel_whole_both_ways() {
    let text: String = (0..700_000).map(|number| format!("{number:07}")).collect();
    let module = "variable \"text\" {}\noutput \"text\" {\n value = var.text\n sensitive = true\n}";
    let variables = serde_json::json!({ "text": text }).to_string();
    let (runner, result) =
        Runner::completed(&Job::new(Engine::Tofu, module).with_blob(Blob::Variables, variables)).await;
    assert_eq!(result.failure, None);
    assert!(json(&runner.download(Blob::Outputs).await)["text"]["value"] == text);
    assert!(json(&runner.download(Blob::State).await)["outputs"]["text"]["value"] == text);
}

#[tokio::test]
async fn a_broken_upload_stores_nothing_and_can_be_repeated() {
    let runner = Runner::spawn().await;
    let job = Job::new(Engine::Tofu, ONE_RESOURCE);
    let whole = || chunks(Bytes::from(vec![7; 3 << 20]));
    let cut_off = runner.upload(Blob::Source, whole().take(5)).await;
    let with_a_gap = runner.upload(Blob::Source, whole().skip(1)).await;
    for broken in [cut_off, with_a_gap] {
        assert_eq!(broken.unwrap_err().code(), Code::InvalidArgument);
    }
    assert_eq!(runner.start_as(RUN, &job).await.unwrap_err().message(), "no source was uploaded");
    runner.start(&job).await;
    assert_eq!(runner.complete().await.failure, None);
}
