use std::collections::{HashMap, HashSet};
use std::pin::pin;

use anyhow::Result;
use futures::StreamExt;
use kube::api::{Api, ApiResource, DynamicObject};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use serde_json::json;

use crate::args::Get;
use crate::cluster::Cluster;
use crate::exit::Exit;
use crate::object::{Object, State};
use crate::output::{self, Span, Table, Tone, age, gist, tell};

/// With the room that a watch leaves for later rows.
const COLUMNS: [(&str, usize); 9] = [
    ("NAMESPACE", 0),
    ("NAME", 12),
    ("STATE", 9),
    ("REASON", 27),
    ("PENDING", 10),
    ("LOCK", 0),
    ("UNCERTAIN", 0),
    ("AGE", 6),
    ("MESSAGE", 0),
];

pub async fn run(cluster: &Cluster, args: Get) -> Result<()> {
    let (scope, selector) =
        (cluster.scope(args.all_namespaces), args.selector.as_deref().unwrap_or_default());
    let objects = match &args.name {
        Some(name) => vec![cluster.object(name).await?],
        None => cluster.objects(scope, selector).await?,
    };
    let (headings, widths): (Vec<_>, Vec<_>) =
        COLUMNS.into_iter().skip(usize::from(!args.all_namespaces)).unzip();
    let mut table = Table::with_widths(widths.into_iter().filter(|_| args.watch));
    match args.output {
        Some(format) if args.name.is_some() || args.watch => {
            objects.iter().try_for_each(|object| output::data(format, &object.raw))?
        }
        Some(format) => {
            let items: Vec<_> = objects.iter().map(|object| &object.raw).collect();
            output::data(format, &json!({"apiVersion": "v1", "kind": "List", "items": items}))?
        }
        None if objects.is_empty() && !args.watch => {
            tell!(scope.map_or("There are no Terraform objects.".to_owned(), |namespace| {
                format!("There are no Terraform objects in the namespace {namespace}. `belay get -A` looks in all.")
            }))
        }
        None => table.begin(&headings, objects.iter().map(|it| row(it, it.state().span(), &args)))?,
    }
    if args.watch { watch(cluster, &args, objects, table).await } else { Ok(()) }
}

/// Prints an object again whenever what is shown of it changes.
async fn watch(cluster: &Cluster, args: &Get, shown: Vec<Object>, mut table: Table) -> Result<()> {
    let resource = ApiResource::erase::<belay_api::Terraform>(&());
    let api = match cluster.scope(args.all_namespaces) {
        Some(namespace) => {
            Api::<DynamicObject>::namespaced_with(cluster.client.clone(), namespace, &resource)
        }
        None => Api::all_with(cluster.client.clone(), &resource),
    };
    let config = watcher::Config {
        label_selector: args.selector.clone(),
        field_selector: args.name.as_ref().map(|name| format!("metadata.name={name}")),
        ..watcher::Config::default()
    };
    let look = |object: &Object| match args.output {
        Some(_) => object.text("/metadata/resourceVersion").to_owned(),
        None => {
            let flags = (object.pending_changes(), object.lock(), object.status.uncertain.len());
            format!("{:?}", (object.state(), object.reason(), object.message(), flags))
        }
    };
    let mut known: HashMap<_, _> = shown.into_iter().map(|object| (object.uid.clone(), object)).collect();
    let mut print = |object: &Object, state: Span| match args.output {
        Some(format) => output::data(format, &object.raw),
        None => table.add(vec![row(object, state, args)]),
    };
    let mut unlisted = HashSet::new();
    let mut events = pin!(watcher(api, config).default_backoff());
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Apply(object) | Event::InitApply(object)) => {
                let object = Object::new(json!(object));
                unlisted.remove(&object.uid);
                if known.get(&object.uid).map(look) != Some(look(&object)) {
                    print(&object, object.state().span())?;
                }
                known.insert(object.uid.clone(), object);
            }
            Ok(Event::Delete(object)) => {
                let object = Object::new(json!(object));
                known.remove(&object.uid);
                print(&object, "Deleted".into())?;
            }
            // What a new list lacks was deleted while the watch was down.
            Ok(Event::Init) => unlisted = known.keys().cloned().collect(),
            Ok(Event::InitDone) => unlisted
                .drain()
                .filter_map(|uid| known.remove(&uid))
                .try_for_each(|gone| print(&gone, "Deleted".into()))?,
            Err(watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error)) => {
                let error = cluster.explain(error);
                if Exit::of(&error) != Exit::Unreachable {
                    return Err(error);
                }
                tell!(Tone::Warn.on("warning: "), error.to_string());
            }
            Err(_) => {}
        }
    }
    Ok(())
}

fn row(object: &Object, state: Span, args: &Get) -> Vec<Span> {
    let uncertain = Some(object.status.uncertain.len()).filter(|count| *count > 0);
    let cells = [
        object.name.as_str().into(),
        state,
        object.reason().into(),
        Tone::Warn.on(object.pending_changes().unwrap_or_default()),
        Tone::Bad.on(if object.state() == State::Locked { "held" } else { "" }),
        Tone::Warn.on(uncertain.map(|count| count.to_string()).unwrap_or_default()),
        age(object.created_at()).into(),
        gist(object.message(), 60).into(),
    ];
    args.all_namespaces.then(|| object.namespace.as_str().into()).into_iter().chain(cells).collect()
}
