//! The record's copy of a state's outputs.

use belay_api::WriteOutputsToSecret;
use belay_core::model::{BlobRef, Error, Result, State};
use belay_core::protocol::StoredOutputs;
use belay_proto::Blob;
use belay_store::blobs::BlobStore;
use belay_store::gzip;
use bytes::Bytes;
use serde_json::value::RawValue;

use super::encode::{self, Output, Outputs};
use crate::source::key_and_alias;

/// `json` is in the form of `output -json`.
pub async fn store(blobs: &BlobStore, json: Bytes) -> Result<StoredOutputs> {
    let names = encode::parse::<Output>(&json)?.into_keys().collect();
    Ok(StoredOutputs { values: blobs.put_for_record(&gzip::compress(json).await?).await?, names })
}

/// Absent if the state is encrypted, or its outputs are too large or not as an engine writes them.
pub async fn store_from_state(blobs: &BlobStore, state: State) -> Result<Option<StoredOutputs>> {
    let json = gzip::offload(state.content.len(), move || state.outputs_json()).await?;
    match json.filter(|json| json.len() <= Blob::Outputs.limit()) {
        Some(json) => store(blobs, json.into()).await.map(Some),
        None => Ok(None),
    }
}

pub async fn load(blobs: &BlobStore, values: &BlobRef) -> Result<Outputs> {
    Ok(encode::parse(&gzip::decompress(blobs.get(values).await?, Blob::Outputs.limit()).await?)?)
}

/// Leaves only the names of the outputs that the Secret does not hold.
pub fn withhold_unselected(json: &[u8], target: Option<&WriteOutputsToSecret>) -> Result<Bytes> {
    let is_selected = |name: &str| {
        let Some(target) = target else { return false };
        let selection = target.outputs.as_deref().unwrap_or_default();
        selection.is_empty() || selection.iter().filter_map(|it| key_and_alias(it)).any(|(it, _)| it == name)
    };
    let mut outputs = encode::parse::<Box<RawValue>>(json)?;
    for (name, output) in &mut outputs {
        output.take_if(|_| !is_selected(name));
    }
    Ok(serde_json::to_vec(&outputs).map_err(Error::other)?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_selected_values_are_left_and_they_keep_their_layout() {
        let json = b"{\"a\": {\"value\": [\n 1.50\n]}, \"b\": {\"value\": \"hunter2\"}}";
        let target = WriteOutputsToSecret { outputs: Some(vec!["a:key".into()]), ..Default::default() };
        assert_eq!(
            withhold_unselected(json, Some(&target)).unwrap(),
            "{\"a\":{\"value\": [\n 1.50\n]},\"b\":null}"
        );
        assert_eq!(withhold_unselected(json, None).unwrap(), r#"{"a":null,"b":null}"#);
    }
}
