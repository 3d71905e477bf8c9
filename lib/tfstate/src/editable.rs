//! A state that can be changed and written back, as objects by address. Unchanged fields are kept as text, so that
//! numbers keep their digits and the fields of newer engines survive.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::{Address, Error, FORMAT, Key, Object};

const MAX_COPIED_BYTES: usize = 256 << 20;

/// The members of a JSON object, each as its original text.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Fields(BTreeMap<String, Box<RawValue>>);

#[derive(Clone, Default)]
pub struct State {
    pub lineage: String,
    pub serial: u64,
    /// All other top-level fields, such as outputs and check results.
    pub rest: Fields,
    pub objects: BTreeMap<Address, Vec<Object>>,
}

#[derive(Serialize, Deserialize)]
struct Resource {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    module: String,
    mode: String,
    #[serde(rename = "type")]
    type_name: String,
    name: String,
    /// Empty if each instance names its own provider, as with OpenTofu's `for_each` on a provider.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    provider: String,
    instances: Vec<Fields>,
}

impl Fields {
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.text(name)?).ok()
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|raw| raw.get())
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// `None` removes the field.
    pub fn set(&mut self, name: &str, value: Option<impl Serialize>) {
        match value.and_then(|value| to_raw_value(&value).ok()) {
            Some(raw) => self.0.insert(name.to_owned(), raw),
            None => self.0.remove(name),
        };
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }
}

impl State {
    /// Returns `None` for blank text, which is what `state pull` prints if there is no state.
    pub fn parse(text: &[u8]) -> Result<Option<Self>, Error> {
        if text.trim_ascii().is_empty() {
            return Ok(None);
        }
        let mut rest: Fields = serde_json::from_slice(text)?;
        if rest.get("version") != Some(FORMAT) {
            return Err(Error::UnknownFormat);
        }
        let resources: Option<Vec<Resource>> = rest.get("resources").ok_or(Error::MalformedResources)?;
        rest.remove("resources");
        if resources.iter().flatten().map(Resource::copied_bytes).fold(0, usize::saturating_add)
            > MAX_COPIED_BYTES
        {
            return Err(Error::AddressesTooLong);
        }
        let mut objects = BTreeMap::<_, Vec<_>>::new();
        for (address, object) in resources.into_iter().flatten().flat_map(Resource::into_objects) {
            objects.entry(address).or_default().push(object);
        }
        let lineage = rest.get("lineage").unwrap_or_default();
        let serial = rest.get("serial").unwrap_or_default();
        Ok(Some(Self { lineage, serial, rest, objects }))
    }

    pub fn to_json(&self) -> Result<Vec<u8>, Error> {
        let mut by_resource = BTreeMap::<_, Vec<_>>::new();
        for (address, objects) in self.objects.iter().filter(|(_, objects)| !objects.is_empty()) {
            let instances = objects.iter().map(|object| (&address.key, object));
            by_resource.entry(Address { key: None, ..address.clone() }).or_default().extend(instances);
        }
        let resources =
            by_resource.into_iter().map(|(address, instances)| Resource::new(address, &instances));
        let mut file = self.rest.clone();
        file.set("resources", Some(resources.collect::<Vec<_>>()));
        file.set("lineage", Some(&self.lineage));
        file.set("serial", Some(self.serial));
        Ok(serde_json::to_vec(&file)?)
    }

    pub fn at(&self, address: &Address) -> &[Object] {
        self.objects.get(address).map_or(&[], Vec::as_slice)
    }

    /// An empty deposed key finds the current object.
    pub fn find(&self, address: &Address, deposed: &str) -> Option<&Object> {
        self.at(address).iter().find(|object| object.deposed() == deposed)
    }

    pub fn managed(&self) -> impl Iterator<Item = (&Address, &Object)> {
        let managed = self.objects.iter().filter(|(address, _)| address.is_managed());
        managed.flat_map(|(address, objects)| objects.iter().map(move |object| (address, object)))
    }

    /// Whether both have the same managed objects, in every field.
    pub fn has_same_objects(&self, other: &Self) -> bool {
        self.managed().count() == other.managed().count()
            && self.managed().all(|(address, ours)| {
                other.find(address, &ours.deposed()).is_some_and(|theirs| theirs.equals_wholly(ours))
            })
    }

    pub fn take(&mut self, address: &Address, deposed: &str) -> Option<Object> {
        let objects = self.objects.get_mut(address)?;
        Some(objects.remove(objects.iter().position(|object| object.deposed() == deposed)?))
    }

    pub fn put(&mut self, address: &Address, deposed: &str, mut object: Object) {
        self.take(address, deposed);
        object.fields.set("deposed", Some(deposed).filter(|key| !key.is_empty()));
        self.objects.entry(address.clone()).or_default().push(object);
    }
}

impl Resource {
    fn new(address: Address, objects: &[(&Option<Key>, &Object)]) -> Self {
        let provider_per_instance = objects.iter().any(|(_, object)| object.has_provider_key());
        let instances = objects.iter().map(|(key, object)| {
            let mut fields = object.fields.clone();
            fields.set("index_key", key.as_ref());
            fields.set("provider", provider_per_instance.then_some(&object.provider));
            fields
        });
        let shared =
            objects.last().filter(|_| !provider_per_instance).map(|(_, object)| object.provider.clone());
        let Address { module, mode, type_name, name, .. } = address;
        Self {
            module,
            mode,
            type_name,
            name,
            provider: shared.unwrap_or_default(),
            instances: instances.collect(),
        }
    }

    /// Each object gets a copy of the resource's address and provider.
    fn copied_bytes(&self) -> usize {
        let names = [&self.module, &self.mode, &self.type_name, &self.name, &self.provider];
        names.map(String::len).iter().sum::<usize>().saturating_mul(self.instances.len())
    }

    fn into_objects(self) -> impl Iterator<Item = (Address, Object)> {
        let Self { module, mode, type_name, name, provider, instances } = self;
        let resource = Address { module, mode, type_name, name, key: None };
        instances.into_iter().map(move |fields| {
            let address = Address { key: fields.get("index_key"), ..resource.clone() };
            (address, Object { provider: fields.get("provider").unwrap_or_else(|| provider.clone()), fields })
        })
    }
}
