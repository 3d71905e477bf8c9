//! `get`: lists objects, and with `--watch` prints their changes.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use futures::StreamExt;
use kube::api::{Api, ApiResource, DynamicObject};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use serde_json::json;

use crate::args;
use crate::cluster::Cluster;
use crate::exit::Exit;
use crate::object::{Object, State};
use crate::output::{self, Format, Span, Style, Table, age, err, summarize};

/// Each heading, and the column's minimum width during a watch.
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

#[derive(clap::Args)]
pub struct GetArgs {
    /// List only this object
    #[arg(value_parser = args::name, conflicts_with_all = ["all_namespaces", "selector"])]
    pub name: Option<String>,
    /// Include the objects of all namespaces
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// List only the objects that match this label selector
    #[arg(short = 'l', long)]
    pub selector: Option<String>,
    /// After listing, watch for changes
    #[arg(short, long)]
    pub watch: bool,
    /// Print the whole objects in this format
    #[arg(short, long)]
    pub output: Option<Format>,
}

pub async fn run(cluster: &Cluster, args: GetArgs) -> Result<()> {
    let scope = cluster.scope(args.all_namespaces);
    let selector = args.selector.as_deref().unwrap_or_default();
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
            err!(scope.map_or("There are no Terraform objects.".to_owned(), |namespace| {
                format!("There are no Terraform objects in the namespace {namespace}. `belay get -A` looks in all.")
            }))
        }
        None => table.begin(&headings, objects.iter().map(|it| row(it, it.state().span(), &args)))?,
    }
    if args.watch { watch(cluster, &args, objects, table).await } else { Ok(()) }
}

/// Prints an object again whenever what is shown of it changes.
async fn watch(cluster: &Cluster, args: &GetArgs, shown: Vec<Object>, mut table: Table) -> Result<()> {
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
    let displayed = |object: &Object| match args.output {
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
    let start_watcher = || watcher(api.clone(), config.clone()).default_backoff().boxed();
    let mut events = start_watcher();
    let mut is_listing = false;
    loop {
        // A watch may stay silent for any time, but the list that comes before it must not.
        let next =
            if is_listing { cluster.with_timeout(events.next()).await } else { Ok(events.next().await) };
        let event = match next {
            Ok(Some(event)) => event,
            Ok(None) => return Ok(()),
            Err(error) => {
                err!(Style::Warn.on("warning: "), error.to_string());
                events = start_watcher();
                continue;
            }
        };
        is_listing = matches!(event, Ok(Event::Init | Event::InitApply(_)));
        match event {
            Ok(Event::Apply(object) | Event::InitApply(object)) => {
                let object = Object::new(json!(object));
                unlisted.remove(&object.uid);
                if known.get(&object.uid).map(displayed) != Some(displayed(&object)) {
                    print(&object, object.state().span())?;
                }
                known.insert(object.uid.clone(), object);
            }
            Ok(Event::Delete(object)) => {
                let object = Object::new(json!(object));
                known.remove(&object.uid);
                print(&object, "Deleted".into())?;
            }
            // An object that is missing from a new list was deleted while the watch was down.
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
                err!(Style::Warn.on("warning: "), error.to_string());
            }
            Err(_) => {}
        }
    }
}

fn row(object: &Object, state: Span, args: &GetArgs) -> Vec<Span> {
    let uncertain = Some(object.status.uncertain.len()).filter(|count| *count > 0);
    let cells = [
        object.name.as_str().into(),
        state,
        object.reason().into(),
        Style::Warn.on(object.pending_changes().unwrap_or_default()),
        Style::Bad.on(if object.state() == State::Locked { "held" } else { "" }),
        Style::Warn.on(uncertain.map(|count| count.to_string()).unwrap_or_default()),
        age(object.created_at()).into(),
        summarize(object.message(), 60).into(),
    ];
    args.all_namespaces.then(|| object.namespace.as_str().into()).into_iter().chain(cells).collect()
}
