//! The layers that every call passes through, from the engine to the provider.

mod cache;
mod declared;
mod journal;
mod profile;
mod provider;
mod secrets;

use std::sync::Arc;

use tonic::Status;
use tower::{ServiceBuilder, service_fn};

use self::cache::CacheLayer;
pub use self::declared::Declarations;
use self::declared::DeclaredLayer;
use self::journal::{JournalLayer, Schemas};
pub use self::profile::Profile;
use self::profile::ProfileLayer;
pub use self::provider::{Demand, ProviderProcess};
use self::secrets::SecretsLayer;
use super::call::{Answer, Call, CallService};
use super::connection::Provider;
use super::{Apply, Shared};
use crate::schema_cache::ProviderAnswers;

pub(super) fn stack(
    shared: &Arc<Shared>,
    provider: Provider,
    process: ProviderProcess,
    apply: Option<Apply>,
    answers: Option<ProviderAnswers>,
) -> CallService {
    let is_applying = apply.is_some();
    let recorder = apply.and_then(|apply| apply.recorder);
    let schemas = Schemas { shared: Arc::clone(shared), provider: provider.checksum };
    ServiceBuilder::new()
        .layer(ProfileLayer { profile: shared.profile.clone(), provider_name: Arc::clone(&provider.name) })
        .layer(DeclaredLayer { shared: Arc::clone(shared), provider: provider.clone() })
        .layer(SecretsLayer { shared: Arc::clone(shared), provider, is_applying, recorder: recorder.clone() })
        .layer(JournalLayer { recorder, schemas })
        .layer(CacheLayer(answers))
        .service(CallService::new(service_fn(move |call| process.clone().forward(call))))
}

/// A service that gives each call to `handle`, together with `state` and the next service.
fn wrap<S, F>(state: S, next: CallService, handle: fn(S, Call, CallService) -> F) -> CallService
where
    S: Clone + Send + Sync + 'static,
    F: Future<Output = Result<Answer, Status>> + Send + 'static,
{
    CallService::new(service_fn(move |call| handle(state.clone(), call, next.clone())))
}
