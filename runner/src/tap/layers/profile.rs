//! Measures the time that each provider takes, for `BELAY_PROFILE`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tonic::Status;
use tower::{Layer, ServiceExt};

use super::wrap;
use crate::tap::call::{Answer, Call, CallService};

pub struct ProfileLayer {
    /// Absent unless profiling is on.
    pub profile: Option<Profile>,
    pub provider_name: Arc<str>,
}

impl Layer<CallService> for ProfileLayer {
    type Service = CallService;

    fn layer(&self, next: CallService) -> CallService {
        let Some(profile) = &self.profile else { return next };
        wrap((profile.clone(), Arc::clone(&self.provider_name)), next, time)
    }
}

/// A response's headers arrive when the provider has done the work. A call that starts the provider includes the launch.
async fn time((profile, name): (Profile, Arc<str>), call: Call, next: CallService) -> Result<Answer, Status> {
    let path = call.request.uri().path().to_owned();
    let began = Instant::now();
    let answer = next.oneshot(call).await;
    // The other services are go-plugin's, whose streams last as long as the provider.
    if let Some((_, method)) = path.strip_prefix("/tfplugin").and_then(|rest| rest.split_once('/')) {
        profile.add(&name, method, began.elapsed());
    }
    answer
}

#[derive(Default)]
struct Total {
    count: u32,
    time: Duration,
}

/// The totals by provider, and then by method or `launch`.
#[derive(Clone, Default)]
pub struct Profile(Arc<Mutex<BTreeMap<String, BTreeMap<String, Total>>>>);

impl Profile {
    pub fn add(&self, provider: &str, step: &str, time: Duration) {
        let mut providers = self.0.lock();
        let total = providers.entry(provider.to_owned()).or_default().entry(step.to_owned()).or_default();
        total.count += 1;
        total.time += time;
    }

    /// One line for each provider, with its slowest step first.
    pub fn lines(&self) -> Vec<String> {
        self.0.lock().iter().map(|(provider, totals)| line(provider, totals)).collect()
    }
}

fn line(provider: &str, totals: &BTreeMap<String, Total>) -> String {
    let mut totals: Vec<_> = totals.iter().collect();
    totals.sort_by_key(|(_, total)| Reverse(total.time));
    let steps: Vec<_> = totals
        .iter()
        .map(|(step, total)| format!("{step} {:.2} s ({}x)", total.time.as_secs_f64(), total.count))
        .collect();
    format!("Profile of {provider}: {}", steps.join("; "))
}
