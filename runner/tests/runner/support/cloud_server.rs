//! As much of HCP Terraform's API as the engines call, for one organization with one workspace in use.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use belay_proto::file::Place;
use belay_proto::{Engine, File};
use serde_json::{Value, json};

use super::cloud_worker::Worker;
use super::state::json;

pub const TOKEN: &str = "aB3.atlasv1.not-for-logs";
pub const TAG: &str = "belay";
pub const WORKSPACE: &str = "net";
/// Has the tag too, so that the engine cannot choose by itself.
const OTHER_WORKSPACE: &str = "another";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Execution {
    #[default]
    Local,
    /// Remote, with the engine's text as the log.
    Console,
    /// Remote, with its JSON stream.
    Structured,
}

pub struct RemoteRun {
    /// As the server names it, such as `applied`.
    pub status: &'static str,
    pub is_speculative: bool,
    has_changes: bool,
    worker: Worker,
    logs: HashMap<&'static str, String>,
}

#[derive(Default)]
pub struct Cloud {
    pub state: Vec<u8>,
    pub is_locked: bool,
    pub runs: Vec<RemoteRun>,
    /// An apply takes the lock, and gets no further.
    pub stalls_applies: bool,
    /// A new run stays in the queue.
    pub is_busy: bool,
    /// Without the `TFP-AppName` header the engines do not render a structured plan.
    pub omits_app_name: bool,
    pub execution: Execution,
    program: &'static str,
    url: String,
    upload: Vec<u8>,
    upload_is_speculative: bool,
}

pub struct CloudServer(Arc<Mutex<Cloud>>);

impl CloudServer {
    pub fn start(engine: Engine, execution: Execution) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let program = if engine == Engine::Tofu { "tofu" } else { "terraform" };
        let cloud = Arc::new(Mutex::new(Cloud { execution, program, url, ..Cloud::default() }));
        // Not kept alive by the thread, so that the workers' directories go with the test.
        let weak = Arc::downgrade(&cloud);
        std::thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let Some(cloud) = weak.upgrade() else { return };
                std::thread::spawn(move || serve(&connection, &cloud));
            }
        });
        Self(cloud)
    }

    pub fn cloud(&self) -> MutexGuard<'_, Cloud> {
        self.0.lock().unwrap()
    }

    /// A CLI configuration that sends the hostname `localhost` to this server, without discovery or TLS.
    pub fn cli_config(&self) -> File {
        let api = format!("{}/api/v2/", self.cloud().url);
        let content = format!(
            "host \"localhost\" {{\n  services = {{\n \"tfe.v2\" = {api:?}\n \"tfe.v2.1\" = {api:?}\n }}\n}}\n"
        );
        File { place: Place::CliConfig.into(), path: String::new(), content: content.into() }
    }
}

fn serve(mut connection: &TcpStream, cloud: &Mutex<Cloud>) -> io::Result<()> {
    let mut reader = BufReader::new(connection);
    let head: Vec<_> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name| head.iter().find_map(|line| line.strip_prefix(name));
    let mut body = vec![0; header("Content-Length: ").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;
    let [method, target, _] = head.first().map_or(Vec::new(), |line| line.split(' ').collect())[..] else {
        return Ok(());
    };
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let mut cloud = cloud.lock().unwrap();
    let (status, reply) = match path.split('/').skip(1).collect::<Vec<_>>()[..] {
        ["api", "v2", ..] if header("Authorization: Bearer ") != Some(TOKEN) => (401, Vec::new()),
        ["api", "v2", ref route @ ..] => {
            let (status, document) = cloud.api(method, route, &body);
            (status, document.to_string().into())
        }
        ref route => (200, cloud.storage(method, route, query, body)),
    };
    let name = if cloud.omits_app_name { "" } else { "TFP-AppName: HCP Terraform\r\n" };
    let head = format!(
        "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Type: application/vnd.api+json\r\n\
         TFP-API-Version: 2.6\r\n{name}Content-Length: {}\r\n\r\n",
        reply.len()
    );
    connection.write_all(&[head.into_bytes(), reply].concat())
}

fn resource(kind: &str, id: &str, attributes: Value) -> Value {
    json!({"type": kind, "id": id, "attributes": attributes})
}

fn number(id: &str) -> usize {
    id.rsplit('-').next().unwrap().parse().unwrap()
}

impl Cloud {
    /// Serves the signed URLs that the API returns.
    fn storage(&mut self, method: &str, route: &[&str], query: &str, body: Vec<u8>) -> Vec<u8> {
        match (method, route) {
            ("PUT", ["upload"]) => self.upload = body,
            ("PUT", ["state"]) => self.state = body,
            ("GET", ["state"]) => return self.state.clone(),
            ("GET", ["logs", stage, id]) => {
                let log = self.runs[number(id)].logs.get(stage);
                let log = log.map_or("\x02".to_owned(), |log| format!("\x02{log}\x03"));
                let asked = |name| query.split('&').find_map(|pair| pair.strip_prefix(name)?.parse().ok());
                return log.bytes().skip(asked("offset=").unwrap()).take(asked("limit=").unwrap()).collect();
            }
            _ => {}
        }
        Vec::new()
    }

    fn api(&mut self, method: &str, route: &[&str], body: &[u8]) -> (u16, Value) {
        let url = self.url.clone();
        let data = match (method, route) {
            ("GET", ["ping"]) => Value::Null,
            ("GET", ["organizations", "acme", "entitlement-set"]) => {
                resource("entitlement-sets", "org-1", json!({"operations": true}))
            }
            ("GET", ["organizations", "acme", "workspaces"]) => {
                json!([self.workspace(OTHER_WORKSPACE), self.workspace(WORKSPACE)])
            }
            ("GET", ["organizations", "acme", "workspaces", WORKSPACE]) => self.workspace(WORKSPACE),
            (
                "GET",
                ["organizations", "acme", "runs", "queue"] | ["workspaces", _, "runs" | "vars" | "all-vars"],
            ) => json!([]),
            ("POST", ["workspaces", _, "actions", "lock"]) if self.is_locked => return (409, json!({})),
            ("POST", ["workspaces", _, "actions", action]) => {
                self.is_locked = *action == "lock";
                self.workspace(WORKSPACE)
            }
            ("GET", ["workspaces", _, "current-state-version" | "current-state-version-outputs"])
                if self.state.is_empty() =>
            {
                return (404, json!({}));
            }
            ("POST", ["workspaces", _, "state-versions"]) if !self.is_locked => return (409, json!({})),
            (_, ["workspaces", _, "current-state-version" | "state-versions"] | ["state-versions", _]) => {
                let addresses = json!({
                    "hosted-state-download-url": format!("{url}/state"),
                    "hosted-state-upload-url": format!("{url}/state"),
                    "hosted-json-state-upload-url": format!("{url}/json-state"),
                });
                resource("state-versions", "sv-1", addresses)
            }
            ("GET", ["workspaces", _, "current-state-version-outputs"]) => self.outputs(),
            (_, ["workspaces", _, "configuration-versions"] | ["configuration-versions", _]) => {
                if method == "POST" {
                    self.upload_is_speculative = json(body)["data"]["attributes"]["speculative"] == true;
                }
                let attributes = json!({"status": "uploaded", "upload-url": format!("{url}/upload")});
                resource("configuration-versions", "cv-1", attributes)
            }
            ("POST", ["runs"]) => {
                self.plan(&json(body)["data"]["attributes"]);
                return (201, self.run(self.runs.len() - 1));
            }
            ("GET", ["runs", id]) => return (200, self.run(number(id))),
            ("GET", ["runs", _, "run-events"]) => json!([]),
            ("POST", ["runs", id, "actions", "apply"]) => return (self.apply(number(id)), json!({})),
            ("POST", ["runs", id, "actions", "cancel"]) => {
                self.runs[number(id)].status = "canceled";
                Value::Null
            }
            ("GET", ["plans", id, "json-output-redacted"]) => {
                return (200, self.runs[number(id)].worker.redacted_plan());
            }
            ("GET", [kind @ ("plans" | "applies"), id]) => self.stage(kind, number(id)),
            _ => return (404, json!({})),
        };
        (200, json!({"data": data, "meta": {"pagination": {"current-page": 1, "total-pages": 1}}}))
    }

    fn workspace(&self, name: &str) -> Value {
        let attributes = json!({
            "name": name,
            "tag-names": [TAG],
            "locked": self.is_locked,
            "execution-mode": if self.execution == Execution::Local { "local" } else { "remote" },
            "operations": self.execution != Execution::Local,
            "structured-run-output-enabled": self.execution == Execution::Structured,
            // It differs from the version of both engines, as is usual.
            "terraform-version": "1.9.0",
            "permissions": {"can-queue-run": true, "can-queue-apply": true},
        });
        resource("workspaces", &format!("ws-{name}"), attributes)
    }

    fn outputs(&self) -> Value {
        let state = json(&self.state);
        let outputs = state["outputs"].as_object().unwrap().iter().map(|(name, output)| {
            let attributes = json!({"name": name, "value": output["value"], "detailed-type": output["type"]});
            resource("state-version-outputs", name, attributes)
        });
        outputs.collect()
    }

    fn run(&self, number: usize) -> Value {
        let run = &self.runs[number];
        let attributes = json!({
            "status": run.status,
            "has-changes": run.has_changes,
            "actions": {
                "is-confirmable": run.status.starts_with("planned") && run.status != "planned_and_finished",
                "is-cancelable": matches!(run.status, "pending" | "applying"),
            },
            "permissions": {"can-apply": true},
        });
        let included =
            [self.stage("plans", number), self.stage("applies", number), self.workspace(WORKSPACE)];
        let mut data = resource("runs", &format!("run-{number}"), attributes);
        for (name, related) in ["plan", "apply", "workspace"].into_iter().zip(&included) {
            data["relationships"][name] = json!({"data": {"type": related["type"], "id": related["id"]}});
        }
        json!({"data": data, "included": included})
    }

    fn stage(&self, kind: &str, number: usize) -> Value {
        let run = &self.runs[number];
        let attributes = json!({
            "status": if run.logs.contains_key(kind) { "finished" } else { "running" },
            "has-changes": run.has_changes,
            "log-read-url": format!("{}/logs/{kind}/{number}", self.url),
        });
        resource(kind, &format!("{kind}-{number}"), attributes)
    }

    fn plan(&mut self, asked: &Value) {
        let worker =
            Worker::new(self.program, self.execution == Execution::Structured, &self.upload, &self.state);
        let is_speculative = self.upload_is_speculative;
        let mut run =
            RemoteRun { status: "pending", is_speculative, has_changes: false, worker, logs: HashMap::new() };
        if !self.is_busy {
            let targets = asked["target-addrs"].as_array().into_iter().flatten();
            let mut options: Vec<_> =
                targets.map(|target| format!("-target={}", target.as_str().unwrap())).collect();
            options.extend((asked["is-destroy"] == true).then(|| "-destroy".to_owned()));
            let (code, log) = run.worker.plan(&options);
            run.logs.insert("plans", log);
            run.has_changes = code == 2;
            run.status = match code {
                1 => "errored",
                2 if asked["save-plan"] == true => "planned_and_saved",
                2 if !is_speculative => "planned",
                _ => "planned_and_finished",
            };
        }
        self.runs.push(run);
    }

    fn apply(&mut self, number: usize) -> u16 {
        let run = &mut self.runs[number];
        if !["planned", "planned_and_saved"].contains(&run.status) {
            return 409;
        }
        if self.stalls_applies {
            run.status = "applying";
            self.is_locked = true;
            return 202;
        }
        let (code, log) = run.worker.apply();
        run.logs.insert("applies", log);
        run.status = if code == 0 { "applied" } else { "errored" };
        self.state = run.worker.state();
        202
    }
}
