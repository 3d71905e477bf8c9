//! The objects from before the apply, in each form in which a saved state may still show them.
//!
//! Terraform's snapshots during an apply start from the plan's prior state. OpenTofu's start from the stored state,
//! so they lack the plan's refresh, moves, imports and schema upgrades. The bundle's checksums identify the stored
//! form. Without checksums, an object is compared with the plan's copies.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde_json::Value as Json;

use super::checksums::{Checksums, Moves};
use crate::plan::{Kind, SavedPlan};
use belay_tfstate::{Address, Object, State};

pub struct PriorState {
    pub refreshed: State,
    unrefreshed: State,
    checksums: Option<Checksums>,
    /// Each move, in both directions.
    other_address: BTreeMap<Address, Address>,
    /// The new addresses of the moved objects that a snapshot may have at neither address.
    droppable: BTreeSet<Address>,
}

impl PriorState {
    pub fn of(plan: &SavedPlan, state_checksums: &[u8]) -> Result<Self> {
        let parse = |text| {
            State::parse(text).context("the plan's state is unreadable").map(Option::unwrap_or_default)
        };
        let (refreshed, unrefreshed) = (parse(&plan.prior_state)?, parse(&plan.unrefreshed_state)?);
        let checksums = Checksums::decode_for(state_checksums, &refreshed);
        let moves = moves(plan, checksums.as_ref(), &unrefreshed);
        let known = moves.iter().filter_map(|(to, from)| Some((from.clone()?, to.clone())));
        let other_address = known.flat_map(|(from, to)| [(from.clone(), to.clone()), (to, from)]).collect();
        Ok(Self { checksums, refreshed, unrefreshed, other_address, droppable: droppable_moves(plan, moves) })
    }

    /// True if `object`, found at `address`, existed before the apply.
    pub fn contained(&self, address: &Address, object: &Object) -> bool {
        let mut old = self
            .addresses(address)
            .flat_map(|at| self.refreshed.at(at).iter().chain(self.unrefreshed.at(at)));
        old.any(|old| self.is_same(old, object)) || !self.stored_keys(address, object).is_empty()
    }

    /// Whether `saved` has the object of the prior state, current or deposed.
    pub fn is_still_in(&self, saved: &State, address: &Address, old: &Object) -> bool {
        let unrefreshed = self.addresses(address).filter_map(|at| self.unrefreshed.find(at, &old.deposed()));
        let forms: Vec<_> = unrefreshed.chain([old]).collect();
        let mut objects = self.addresses(address).flat_map(|at| saved.at(at));
        objects.any(|object| {
            forms.iter().any(|old| self.is_same(old, object))
                || self.stored_keys(address, object).contains(&old.deposed().as_str())
        })
    }

    /// True if `saved` proves that `old` was deleted. An object with the same id may be `old` in an unknown form.
    pub fn is_gone_from(&self, saved: &State, address: &Address, old: &Object) -> bool {
        let mut objects = self.addresses(address).flat_map(|at| saved.at(at));
        !self.may_be_dropped(address)
            && !self.is_still_in(saved, address, old)
            && !objects.any(|object| old.id().is_some() && object.id() == old.id())
    }

    /// Whether a snapshot can lack the object at `address` although it exists.
    pub fn may_be_dropped(&self, address: &Address) -> bool {
        self.droppable.contains(address)
    }

    /// A state that nothing was ever written to has no lineage to keep.
    pub fn is_blank(&self) -> bool {
        self.unrefreshed.managed().next().is_none()
            && (self.refreshed.serial == 0 || self.refreshed.lineage.is_empty())
    }

    /// The deposed keys under which the backend held exactly `object`, at `address` or at the other end of its move.
    fn stored_keys(&self, address: &Address, object: &Object) -> Vec<&str> {
        let Some(checksums) = &self.checksums else { return Vec::new() };
        self.addresses(address).flat_map(|at| checksums.keys_of(at, object)).collect()
    }

    fn is_same(&self, old: &Object, saved: &Object) -> bool {
        saved.equals(old) || (self.checksums.is_none() && looks_like_stored_form(old, saved))
    }

    fn addresses<'a>(&'a self, address: &'a Address) -> impl Iterator<Item = &'a Address> {
        std::iter::once(address).chain(self.other_address.get(address))
    }
}

/// A destroy makes its moves but lists none.
fn moves(plan: &SavedPlan, checksums: Option<&Checksums>, unrefreshed: &State) -> Moves {
    let found = checksums.into_iter().flat_map(|it| it.moves(unrefreshed));
    let listed = plan.changes.values().flatten().filter(|change| change.moved_from.is_some());
    found.chain(listed.map(|change| (change.address.clone(), change.moved_from.clone()))).collect()
}

/// When a change leaves a resource with no instance, OpenTofu removes the whole resource from its snapshot. An object
/// that the plan moved out of that resource is still at its old address there, and so is removed too.
fn droppable_moves(plan: &SavedPlan, moves: Moves) -> BTreeSet<Address> {
    let resource = |address: &Address| Address { key: None, ..address.clone() };
    let mut may_become_empty = BTreeMap::new();
    for change in plan.changes.values().flatten() {
        let stays = matches!(change.kind, Kind::Keep | Kind::Update);
        *may_become_empty.entry(resource(&change.address)).or_insert(true) &= !stays;
    }
    let moved = moves.into_iter().filter(|(to, from)| {
        let is_emptied = |source| source != resource(to) && may_become_empty.get(&source) == Some(&true);
        from.as_ref().map(resource).is_none_or(is_emptied)
    });
    moved.map(|(to, _)| to).collect()
}

/// The apply writes only the provider's current schema version, so an older version marks an untouched object.
fn looks_like_stored_form(old: &Object, saved: &Object) -> bool {
    saved.schema_version() < old.schema_version() || has_older_attributes(saved, old)
}

/// A provider may add and drop attributes without a new schema version.
fn has_older_attributes(saved: &Object, old: &Object) -> bool {
    let names = |object: &Object| {
        let attributes = object.fields.get::<BTreeMap<String, serde::de::IgnoredAny>>("attributes");
        attributes.map(|attributes| attributes.into_keys().collect::<Vec<_>>())
    };
    let filled = |object: &Object| object.fields.get("attributes").and_then(without_empty_values);
    saved.id() == old.id() && (names(saved) != names(old) || filled(saved) == filled(old))
}

/// An attribute that a provider has added, at any depth, is null or empty until it is refreshed.
fn without_empty_values(value: Json) -> Option<Json> {
    match value {
        Json::Null => None,
        Json::Array(items) => {
            let mut items: Vec<_> = items.into_iter().filter_map(without_empty_values).collect();
            items.sort_by_cached_key(Json::to_string);
            (!items.is_empty()).then(|| items.into())
        }
        Json::Object(members) => {
            let filled =
                members.into_iter().filter_map(|(name, member)| Some((name, without_empty_values(member)?)));
            Some(filled.collect::<serde_json::Map<_, _>>())
                .filter(|members| !members.is_empty())
                .map(Json::Object)
        }
        other => Some(other),
    }
}
